#include "report/runs/run_log.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>

#include "base/input_file.h"
#include "base/lower_case.h"
#include "cortado/error.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

constexpr double kDaySeconds = 24 * 3600;

// Each removes what it reads from `rest`.
bool skip_past(std::string_view& rest, std::string_view words) {
  const size_t at = rest.find(words);
  if (at != std::string_view::npos) rest.remove_prefix(at + words.size());
  return at != std::string_view::npos;
}

template <typename Number>
std::optional<Number> take_number(std::string_view& rest) {
  Number number{};
  const auto [end, problem] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  if (problem != std::errc()) return std::nullopt;
  rest.remove_prefix(end - rest.data());
  return number;
}

template <typename Number = double>
std::optional<Number> number_after(std::string_view text, std::string_view words) {
  return skip_past(text, words) ? take_number<Number>(text) : std::nullopt;
}

// From a prefix such as "I0314 09:26:53.589793  4242 solver.cpp:218", which a job scheduler may have added to.
std::optional<double> time_of_day(std::string_view prefix) {
  const size_t colon = prefix.rfind(':', prefix.rfind(':') - 1);
  if (colon == std::string_view::npos || colon < 5 || prefix[colon - 3] != ':') return std::nullopt;
  std::string_view rest = prefix.substr(colon - 5);
  double seconds = 0;
  for (int part = 0; part < 3; ++part) {
    const std::optional<double> number = take_number<double>(rest);
    if (!number || rest.empty()) return std::nullopt;
    seconds = 60 * seconds + *number;
    rest.remove_prefix(1);
  }
  return seconds;
}

// A log does not say which outputs are scores, so this goes by the name.
std::optional<LoggedBest> guess_best(const LoggedNet& test) {
  const auto is_accuracy = [](const auto& named) { return lower_case(named.first).find("acc") != std::string::npos; };
  const auto accuracy = std::ranges::find_if(test.outputs, is_accuracy);
  const bool has_accuracy = accuracy != test.outputs.end();
  std::optional<LoggedBest> best;
  for (const LogPoint& point : has_accuracy ? accuracy->second : test.loss) {
    if (!std::isfinite(point.value)) continue;
    if (best && (has_accuracy ? point.value <= best->value : point.value >= best->value)) continue;
    best = LoggedBest{point.iteration, has_accuracy ? accuracy->first : "loss", point.value};
  }
  return best;
}

class LogReader {
 public:
  void read_line(std::string_view line) {
    constexpr std::string_view kPrefixEnd = "] ";
    size_t end = line.find(kPrefixEnd, line.find(".cpp:"));
    if (end == std::string_view::npos) end = line.find(kPrefixEnd);
    const std::string_view message = trim(end == std::string_view::npos ? line : line.substr(end + kPrefixEnd.size()));
    const bool is_output =
        message.find(" net output #") != std::string_view::npos || message.starts_with("Test score #");
    if (message.starts_with("Best test")) return read_best(message);
    if (!is_output && !message.starts_with("Iteration ") && !message.starts_with("Solving") &&
        !message.starts_with("Resuming from ") && !message.starts_with("Test loss: ")) {
      return;
    }
    if (end != std::string_view::npos) advance_clock(time_of_day(line.substr(0, end)), message.starts_with("Solving"));
    if (is_output) return read_output(message);
    close_outputs();
    if (message.starts_with("Resuming")) resumes_ = true;
    if (message.starts_with("Solving")) start_solving();
    if (message.starts_with("Iteration")) read_iteration(message);
    if (const auto loss = number_after(message, "Test loss: ")) add(run_.tests[test_net_].loss, *loss);
  }

  std::vector<LoggedRun> finish() {
    close_outputs();
    close_run();
    return std::move(runs_);
  }

 private:
  struct Mean {
    double sum = 0;
    int count = 0;
    bool is_loss = false;
  };

  // The time between a stop and a resume does not count.
  void advance_clock(std::optional<double> time, bool starts) {
    if (!time) return;
    double passed = last_time_ >= 0 && !starts && !resumes_ ? *time - last_time_ : 0;
    if (passed < -kDaySeconds / 12) passed += kDaySeconds;
    seconds_ += std::max(passed, 0.0);
    last_time_ = *time;
  }

  void start_solving() {
    if (!resumes_) close_run();
    resumes_ = false;
  }

  void close_run() {
    const bool has_figures = !run_.train.loss.empty() || !run_.tests.empty() || !run_.rate.empty();
    if (!run_.best && run_.tests.contains(0)) run_.best = guess_best(run_.tests[0]);
    if (has_figures) runs_.push_back(std::move(run_));
    run_ = {};
    seconds_ = 0;
  }

  void add(LogSeries& series, double value) const {
    while (!series.empty() && series.back().iteration >= iteration_) series.pop_back();
    series.push_back({iteration_, seconds_, value});
  }

  void read_iteration(std::string_view message) {
    const auto iteration = number_after<int64_t>(message, "Iteration ");
    if (!iteration) return;
    iteration_ = *iteration;
    resumes_ = false;
    if (message.find("Testing net") != std::string_view::npos) {
      test_net_ = number_after<int64_t>(message, "(#").value_or(0);
    }
    if (const auto loss = number_after(message, ", loss = ")) add(run_.train.loss, *loss);
    if (const auto rate = number_after(message, ", lr = ")) add(run_.rate, *rate);
  }

  // "Best test so far: iteration 20, accuracy = 0.9".
  void read_best(std::string_view message) {
    const auto iteration = number_after<int64_t>(message, ": iteration ");
    if (!iteration || !skip_past(message, ", ")) return;
    const size_t equals = message.rfind(" = ");
    const auto value = number_after(message.substr(std::min(equals, message.size())), " = ");
    if (value) run_.best = LoggedBest{*iteration, std::string(message.substr(0, equals)), *value};
  }

  // "Test net output #1: loss = 2.1 (* 1 = 2.1 loss)", or from before 2014 "Test score #1: 2.1".
  void read_output(std::string_view message) {
    const bool is_test = message.find("Test ") < message.find('#');
    if (is_test != outputs_are_tests_) close_outputs();
    outputs_are_tests_ = is_test;
    std::string_view rest = message;
    if (!skip_past(rest, ": ")) return;
    std::string name(message.substr(0, message.find(':')));
    if (const size_t equals = rest.find(" = "); equals != std::string_view::npos) {
      name = rest.substr(0, equals);
      skip_past(rest, " = ");
    }
    const auto value = take_number<double>(rest);
    if (!value) return;
    Mean& mean = outputs_[name];
    mean.sum += *value;
    ++mean.count;
    if (const auto weighted = number_after(rest, " = ")) {
      loss_ += *weighted;
      mean.is_loss = true;
    }
  }

  void close_outputs() {
    if (outputs_.empty()) return;
    LoggedNet& net = outputs_are_tests_ ? run_.tests[test_net_] : run_.train;
    const auto losses =
        std::count_if(outputs_.begin(), outputs_.end(), [](const auto& named) { return named.second.is_loss; });
    if (outputs_are_tests_ && losses > 0) add(net.loss, loss_);
    for (const auto& [name, mean] : outputs_) {
      if (!mean.is_loss || losses > 1) add(net.outputs[name], mean.sum / mean.count);
    }
    outputs_.clear();
    loss_ = 0;
  }

  std::vector<LoggedRun> runs_;
  LoggedRun run_;
  int64_t iteration_ = 0, test_net_ = 0;
  double seconds_ = 0, last_time_ = -1;
  bool resumes_ = false;
  // The lines of outputs that follow each other.
  std::map<std::string, Mean> outputs_;
  double loss_ = 0;
  bool outputs_are_tests_ = false;
};

// A crash can leave zero bytes in a log, which would be refused in a file that people type.
std::string read_log(const std::string& path) {
  std::string bytes = read_file(path, limits::kMaxTextFileBytes);
  const bool is_narrow = bytes.find('\0') > 3;
  if (is_narrow && bytes.find("Iteration ") != std::string::npos) std::replace(bytes.begin(), bytes.end(), '\0', '\n');
  return decode_text(std::move(bytes), path);
}

}  // namespace

std::vector<LoggedRun> read_runs(const std::string& path) {
  const std::string text = read_log(path);
  LogReader reader;
  for (const TextLine& line : nonblank_lines(text)) reader.read_line(line.text);
  std::vector<LoggedRun> runs = reader.finish();
  if (runs.empty()) {
    throw UserError(Location{path}, "there is no loss, test or rate of a training run in it")
        .hint("the log goes to stderr, so save it with 2> or --log_dir; the solver needs a display or a test_interval");
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i].name = runs.size() == 1 ? path : fmt::format("{} (run {})", path, i + 1);
  }
  return runs;
}

}  // namespace cortado
