#include "backends/cuda/tuner.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glog/logging.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>

namespace cortado::cuda {
namespace {

constexpr float kNever = std::numeric_limits<float>::infinity();
constexpr const char* kAnyProblem = "*";
// A net may have hundreds of short ops. More candidates for each would double its start, and gain it about 0.2%.
constexpr float kShortOpMilliseconds = 0.025F;
constexpr int kMostTriedForShortOps = 6;
// Less is not worth compiling for.
constexpr float kLeastGainMilliseconds = 0.002F;

// A way is timed alone, but in a step short ops run beside it and gain from the room that it leaves.
float within_step(const Launch& launch, float milliseconds) {
  constexpr float kMostGainMilliseconds = 0.0015F;
  return launch.leaves_room ? std::max(0.9F * milliseconds, milliseconds - kMostGainMilliseconds) : milliseconds;
}

bool has_chance(const Family& family, int index, float to_beat) {
  return family.expected_milliseconds(index) + kLeastGainMilliseconds < to_beat;
}

std::string read_or_nothing(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace

Tuner::Tuner(std::string machine, std::string path, Stopwatch stopwatch)
    : machine_(std::move(machine)),
      path_(std::move(path)),
      stopwatch_(std::move(stopwatch)),
      known_(parse(read_or_nothing(path_))) {}

// A line is `PROBLEM FAMILY INDEX`. Of two for one problem the later holds.
Tuner::Choices Tuner::parse(const std::string& text) {
  Choices choices;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::string problem;
    Choice choice;
    if (std::istringstream(line) >> problem >> choice.family >> choice.index) choices[problem] = choice;
  }
  return choices;
}

std::string Tuner::choices() const {
  std::string text = machine_ + '\n';
  for (const auto& [problem, choice] : used_) text += fmt::format("{} {} {}\n", problem, choice.family, choice.index);
  return text;
}

void Tuner::adopt(const std::string& choices) {
  // On another card, or with other libraries, the numbers would mean other engines.
  if (!choices.starts_with(machine_)) return;
  for (const auto& [problem, choice] : parse(choices)) known_[problem] = used_[problem] = choice;
}

std::optional<Launch> Tuner::build(const std::vector<Family>& families, const Choice& choice) {
  for (const Family& family : families) {
    if (family.name == choice.family && choice.index >= 0 && choice.index < family.size())
      return family.build(choice.index);
  }
  return std::nullopt;
}

void Tuner::survey(const std::string& problem, const std::vector<Family>& families,
                   const std::function<ResultCheck()>& make_check) {
  if (path_.empty() || used_.contains(kAnyProblem) || surveyed_.contains(problem)) return;
  if (const auto known = known_.find(problem); known != known_.end()) {
    const auto family = std::ranges::find(families, known->second.family, &Family::name);
    if (family != families.end() && family->request) family->request(known->second.index);
    return;
  }
  VLOG(1) << "Choosing for " << problem;
  Winner winner;
  race(problem, families, /*is_second_round=*/false, make_check ? make_check() : ResultCheck(), winner);
  bool is_open = false;
  for (const Family& family : families) {
    if (!family.request || winner.milliseconds <= family.good_enough) continue;
    for (int index = 0; index < family.most_tried && has_chance(family, index, winner.milliseconds); ++index) {
      family.request(index);
      is_open = true;
    }
  }
  if (is_open || !winner.choice) {
    surveyed_[problem] = winner;
  } else {
    known_[problem] = publish(problem, *winner.choice);
  }
}

std::optional<Launch> Tuner::choose(const std::string& problem, const std::vector<Family>& families, bool timed,
                                    const std::function<ResultCheck()>& make_check) {
  if (const auto preferred = used_.find(kAnyProblem); preferred != used_.end()) {
    if (std::optional<Launch> launch = build(families, preferred->second)) return launch;
  }
  // An untimed choice must not depend on what other runs happened to time.
  const Choices& decided = timed ? known_ : used_;
  if (const auto known = decided.find(problem); known != decided.end()) {
    if (std::optional<Launch> launch = build(families, known->second)) {
      used_[problem] = known->second;
      return launch;
    }
  }
  VLOG(1) << "Choosing for " << problem;
  if (!timed || path_.empty()) return by_rule(families);

  const ResultCheck fault_of = make_check ? make_check() : ResultCheck();
  Winner winner;
  std::optional<Launch> launch;
  if (const auto surveyed = surveyed_.extract(problem); surveyed && surveyed.mapped().choice) {
    launch = build(families, *surveyed.mapped().choice);
    if (launch) winner = surveyed.mapped();
  }
  if (!launch) launch = race(problem, families, /*is_second_round=*/false, fault_of, winner);
  if (auto faster = race(problem, families, /*is_second_round=*/true, fault_of, winner)) launch = std::move(faster);
  if (!launch) return std::nullopt;

  const Choice holding = publish(problem, *winner.choice);
  std::optional<Launch> others = holding == *winner.choice ? std::nullopt : build(families, holding);
  known_[problem] = used_[problem] = others ? holding : *winner.choice;
  return others ? std::move(others) : std::move(launch);
}

std::optional<Launch> Tuner::by_rule(const std::vector<Family>& families) {
  std::optional<Launch> last_resort;
  for (const Family& family : families) {
    const int size = family.is_by_rule && family.most_tried > 0 ? family.size() : 0;
    for (int index = 0; index < size; ++index) {
      std::optional<Launch> launch = family.build(index);
      if (launch && !launch->is_last_resort) return launch;
      if (!last_resort) last_resort = std::move(launch);
    }
  }
  return last_resort;
}

std::optional<Launch> Tuner::race(const std::string& problem, const std::vector<Family>& families, bool is_second_round,
                                  const ResultCheck& fault_of, Winner& winner) const {
  std::optional<Launch> best;
  const float before = winner.milliseconds;
  for (const Family& family : families) {
    if (static_cast<bool>(family.request) != is_second_round || winner.milliseconds <= family.good_enough) continue;
    const int size = family.size();
    // A family's later members are its library's last resorts, and can take seconds.
    int hopeless = 0;
    for (int index = 0, tried = 0; index < size && tried < family.most_tried && hopeless < 2; ++index) {
      if (tried == kMostTriedForShortOps && winner.milliseconds < kShortOpMilliseconds) break;
      if (is_second_round && !has_chance(family, index, before)) break;
      std::optional<Launch> launch = family.build(index);
      if (!launch) continue;
      const float measured = stopwatch_(*launch, winner.milliseconds);
      VLOG(1) << family.name << ", " << launch->kernel << ": " << measured << " ms";
      const float milliseconds = within_step(*launch, measured);
      const bool is_best = milliseconds < 0.99F * winner.milliseconds;
      if (const std::string fault = is_best && fault_of ? fault_of(*launch) : ""; !fault.empty()) {
        LOG(WARNING) << "The kernel '" << launch->kernel << "' of the family " << family.name
                     << " gives a wrong result for " << problem << ", and is not used: " << fault << ".";
        continue;
      }
      if (milliseconds < kNever) ++tried;
      if (milliseconds > 4 * winner.milliseconds + 0.1F) hopeless += milliseconds > 30 * winner.milliseconds ? 2 : 1;
      if (is_best) {
        winner = {Choice{family.name, index}, milliseconds};
        best = std::move(launch);
      }
    }
  }
  return best;
}

Tuner::Choice Tuner::publish(const std::string& problem, const Choice& choice) {
  const int file = open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) return choice;
  flock(file, LOCK_EX);
  const Choices stored = parse(read_or_nothing(path_));
  // Another process may have stored a choice meanwhile, which then wins. If this process knew a stored choice before,
  // it has found that unusable, and overrides it.
  const bool is_decided = stored.contains(problem) && !known_.contains(problem);
  if (!is_decided)
    std::ofstream(path_, std::ios::app) << fmt::format("{} {} {}\n", problem, choice.family, choice.index);
  close(file);
  return is_decided ? stored.at(problem) : choice;
}

}  // namespace cortado::cuda
