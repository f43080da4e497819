#include "backends/cuda/tuner.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>

#include "backends/cuda/disk_cache.h"
#include "backends/cuda/handles.h"
#include "cortado/error.h"

namespace cortado::cuda {
namespace {

constexpr float kNever = std::numeric_limits<float>::infinity();
constexpr const char* kAnyProblem = "*";
// A net may have hundreds of short ops. More candidates for each would double its start, and gain it about 0.2%.
constexpr float kShortOpMilliseconds = 0.025F;
constexpr int kMostTriedForShortOps = 6;

std::string read_or_nothing(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace

Tuner::Tuner(const std::string& machine, cudaStream_t stream)
    : machine_(fingerprint(machine)),
      path_(cache_path(machine_ + ".choices")),
      stream_(stream),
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

std::optional<Launch> Tuner::choose(const std::string& problem, const std::vector<Family>& families, bool timed,
                                    const std::function<ResultCheck()>& make_check) {
  const auto build = [&](const Choice& choice) -> std::optional<Launch> {
    for (const Family& family : families) {
      if (family.name == choice.family && choice.index >= 0 && choice.index < family.size())
        return family.build(choice.index);
    }
    return std::nullopt;
  };

  if (const auto preferred = used_.find(kAnyProblem); preferred != used_.end()) {
    if (std::optional<Launch> launch = build(preferred->second)) return launch;
  }
  // An untimed choice must not depend on what other runs happened to time.
  const Choices& decided = timed ? known_ : used_;
  if (const auto known = decided.find(problem); known != decided.end()) {
    if (std::optional<Launch> launch = build(known->second)) {
      used_[problem] = known->second;
      return launch;
    }
  }
  timed = timed && !path_.empty();
  VLOG(1) << "Choosing for " << problem;
  auto found = search(problem, families, timed, timed && make_check ? make_check() : ResultCheck());
  if (!found) return std::nullopt;
  if (!timed) return std::move(found->second);

  const Choice holding = publish(problem, found->first);
  const bool is_own = holding.family == found->first.family && holding.index == found->first.index;
  std::optional<Launch> others = is_own ? std::nullopt : build(holding);
  known_[problem] = used_[problem] = others ? holding : found->first;
  return others ? std::move(others) : std::move(found->second);
}

std::optional<std::pair<Tuner::Choice, Launch>> Tuner::search(const std::string& problem,
                                                              const std::vector<Family>& families, bool timed,
                                                              const ResultCheck& fault_of) const {
  std::optional<std::pair<Choice, Launch>> best;
  float best_time = kNever;
  for (const Family& family : families) {
    if (best_time <= family.good_enough) continue;
    const int size = family.size();
    // A family's later members are its library's last resorts, and can take seconds.
    int hopeless = 0;
    for (int index = 0, tried = 0; index < size && tried < family.most_tried && hopeless < 2; ++index) {
      if (tried == kMostTriedForShortOps && best_time < kShortOpMilliseconds) break;
      std::optional<Launch> launch = family.build(index);
      if (!launch) continue;
      if (!timed) {
        if (!launch->is_last_resort) return std::pair(Choice{family.name, index}, *std::move(launch));
        if (!best) best = {{family.name, index}, *std::move(launch)};
        continue;
      }
      const float milliseconds = time(*launch, best_time);
      VLOG(1) << family.name << ", " << launch->kernel << ": " << milliseconds << " ms";
      const bool is_best = milliseconds < 0.99F * best_time;
      if (const std::string fault = is_best && fault_of ? fault_of(*launch) : ""; !fault.empty()) {
        LOG(WARNING) << "The kernel '" << launch->kernel << "' of the family " << family.name
                     << " gives a wrong result for " << problem << ", and is not used: " << fault << ".";
        continue;
      }
      if (milliseconds < kNever) ++tried;
      if (milliseconds > 4 * best_time + 0.1F) hopeless += milliseconds > 30 * best_time ? 2 : 1;
      if (is_best) {
        best_time = milliseconds;
        best = {{family.name, index}, *std::move(launch)};
      }
    }
  }
  return best;
}

float Tuner::time(const Launch& launch, float to_beat) const {
  const Event start = make_event(true);
  const Event stop = make_event(true);
  const auto timed = [&](const auto& enqueue) {
    CORTADO_CUDA_CHECK(cudaEventRecord(start.get(), stream_));
    enqueue();
    CORTADO_CUDA_CHECK(cudaEventRecord(stop.get(), stream_));
    return milliseconds_between(start, stop);
  };
  try {
    // It is timed in a graph, as it will run: the host's time to launch it would hide that of a short kernel.
    Graph graph = capture(stream_, [&] { launch.enqueue(stream_); });
    const auto replay = [&] { CORTADO_CUDA_CHECK(cudaGraphLaunch(graph.get(), stream_)); };
    const float first = timed(replay);
    if (first > 3 * to_beat + 1) return first;
    const int repeats = std::clamp(static_cast<int>(0.3F / timed(replay)), 1, 12);
    graph = capture(stream_, [&] {
      for (int i = 0; i < repeats; ++i) launch.enqueue(stream_);
    });
    float best = kNever;
    for (int round = 0; round < 3 && (round == 0 || best < 1.2F * to_beat); ++round) {
      replay();  // keeps the card busy while the host enqueues the one that counts
      best = std::min(best, timed(replay) / static_cast<float>(repeats));
    }
    return best;
  } catch (const UserError&) {
    // An engine may decline only now. A fault on the device, though, is fatal, and shows here.
    CORTADO_CUDA_CHECK(cudaStreamSynchronize(stream_));
    return kNever;
  }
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
