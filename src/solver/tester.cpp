#include "solver/tester.h"

#include <glog/logging.h>

#include <algorithm>
#include <map>
#include <string>

#include "job/recipes.h"
#include "job/weights.h"
#include "solver/ranks/distributed_scores.h"
#include "solver/test_summary.h"

namespace cortado {
namespace {

bool writes_state(const TrainingJob::TestNet& test) {
  if (test.runner->net().has_host_layers()) return true;  // whose state is their own
  const Program& program = test.runner->plan(test.score, test.runner->net().largest_feed_specs()).program;
  return std::any_of(program.ops.begin(), program.ops.end(), [&](const Op& op) {
    return std::any_of(op.outputs.begin(), op.outputs.end(),
                       [&](const View& view) { return program.buffers[view.buffer].storage == Storage::kState; });
  });
}

// The keys of the running statistics that no batch has reached yet.
std::vector<std::string> fresh_statistics(const Net& net, Engine& engine) {
  std::vector<std::string> keys;
  for (int i = 0; i < std::ssize(net.params()); ++i) {
    const Parameter& param = net.params()[i];
    if (!param.statistic) continue;
    std::vector<float> filled(param.shape.count());
    net.fill(i, filled);
    if (engine.read_state(param.key) == filled) keys.push_back(param.key);
  }
  return keys;
}

// Gives those statistics the values of the train net's next batch. Nothing else changes.
void measure_statistics(TrainingJob& training, int forward_kind, const std::vector<std::string>& keys,
                        const SavedState& before) {
  NetRunner& runner = *training.train().runner;
  Engine& engine = runner.engine();
  const NetRunner::Cursor cursor = runner.cursor();
  runner.start(forward_kind).output(kLossOutput);
  runner.seek(cursor);
  std::map<std::string, std::vector<float>> measured;
  for (const std::string& key : keys) measured[key] = engine.read_state(key);
  before.restore(training.job());
  for (const auto& [key, values] : measured) engine.write_state(key, values);
}

}  // namespace

Tester::Tester(TrainingJob& training, Stepper& stepper) : training_(training), stepper_(stepper) {
  for (const TrainingJob::TestNet& test : training.tests()) changes_state_.push_back(writes_state(test));
}

// A variance that is still 0 makes each BatchNorm multiply by 316, and two of them overflow fp16. So the test before
// training borrows the statistics of the first batch. That batch must be one that can be read again.
bool Tester::needs_statistics(int iteration) const {
  const auto& feeders = training_.train().runner->net().feeders();
  return iteration == 0 && training_.job().target().precision == Precision::kFp16 &&
         !training_.train().runner->net().has_host_layers() &&
         std::ranges::none_of(feeders, [](const Feeder& feeder) { return feeder.kind == Feeder::Kind::kHost; });
}

bool Tester::changes_state(int iteration) const {
  return needs_statistics(iteration) || std::ranges::count(changes_state_, true) > 0;
}

std::optional<Scores> Tester::run(size_t test_net, int iteration, const std::function<bool()>& interrupted) {
  const TrainingJob::TestNet& test = training_.tests()[test_net];
  const ScoringOptions options{
      .passes = test.passes, .epoch = test.whole_set, .inspect = test.inspect, .interrupted = interrupted};
  Job& job = training_.job();
  NetRunner& train = *training_.train().runner;
  std::optional<Scores> scores;
  std::string own_part;
  const bool pools = tests_detections(training_.solver());
  std::vector<Scores> passes;
  ScoringOptions pooling = options;
  pooling.on_pass = [&](int /*number*/, PendingPass& pass) { passes.push_back(read_scores(test.runner->net(), pass)); };
  stepper_.attempt_together([&] {
    const auto fresh =
        needs_statistics(iteration) ? fresh_statistics(train.net(), job.engine()) : std::vector<std::string>();
    std::map<std::string, std::vector<float>> filled;
    for (const std::string& key : fresh) filled[key] = job.engine().read_state(key);
    if (!fresh.empty()) {
      if (forward_kind_ < 0) forward_kind_ = train.add_pass("score", scoring_pass());
      measure_statistics(training_, forward_kind_, fresh, SavedState::of_forward_passes(job));
    }
    if (iteration == 0) start_averages(train.net(), job.engine());  // a script may have written weights since set-up
    if (test.whole_set) rewind_sources(*test.runner);
    if (job.ranks() == nullptr) {
      scores = score(*test.runner, test.score, pools ? pooling : options);
    } else {
      own_part = score_own_part(*job.ranks(), *test.runner, test.score, options, changes_state_[test_net]);
    }
    for (const auto& [key, values] : filled) job.engine().write_state(key, values);
    if (!filled.empty()) start_averages(train.net(), job.engine());
  });
  if (job.ranks() != nullptr) scores = mean_of_parts(*job.ranks(), own_part, options);
  if (job.ranks() != nullptr && pools) passes = gather_scores(*job.ranks(), own_part);
  if (scores) put_mean_precisions(training_.solver(), test.runner->net(), passes, *scores);
  return scores;
}

}  // namespace cortado
