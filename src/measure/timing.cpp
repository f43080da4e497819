#include "measure/timing.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>

#include "base/clock.h"
#include "job/recipes.h"
#include "measure/kernel_table.h"

namespace cortado {
namespace {

constexpr int kMostProfileRepeats = 20;
// A backend may take a few runs to settle, as when it captures a graph.
constexpr int kWarmUpPasses = 2;
// A few input shapes are compiled once in a long run, so that is not timed. More of them are a cost of every step.
constexpr size_t kMostWarmedShapes = 4;

// Milliseconds for each Stage.
using StageTimes = std::array<double, 3>;
double& time_of(StageTimes& times, Stage stage) { return times[static_cast<int>(stage)]; }

// Logs a line for each layer, and returns the sums over all ops. A fused op counts for one of its layers.
StageTimes log_layer_times(const Net& net, const Program& program, const std::vector<OpTiming>& timings) {
  std::vector<StageTimes> by_layer(net.layers().size());
  StageTimes sums{};
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const Op& op = program.ops[i];
    const Stage stage = op.recomputed ? Stage::kBackward : op.stage;
    time_of(sums, stage) += timings[i].milliseconds;
    if (op.layer >= 0) time_of(by_layer.at(op.layer), stage) += timings[i].milliseconds;
  }
  LOG(INFO) << "Average time per layer: ";
  for (size_t i = 0; i < by_layer.size(); ++i) {
    const std::string& name = net.layers()[i].name;
    LOG(INFO) << fmt::format("{:>10}\tforward: {:g} ms.", name, time_of(by_layer[i], Stage::kForward));
    LOG(INFO) << fmt::format("{:>10}\tbackward: {:g} ms.", name, time_of(by_layer[i], Stage::kBackward));
  }
  return sums;
}

}  // namespace

void time_pass(Job& job, NetRunner& runner, int kind, const Inputs& more, int iterations) {
  LOG(INFO) << "Performing Forward";
  const Feed first = runner.next_feed();
  PendingPass pass = runner.start(kind, first, more);
  pass.finish();
  LOG(INFO) << "Initial loss: " << pass.output(kLossOutput)[0];
  LOG(INFO) << "Performing Backward";
  for (int i = 0; i < kWarmUpPasses; ++i) runner.start(kind, first, more).finish();

  LOG(INFO) << "*** Benchmark begins ***";
  LOG(INFO) << "Testing for " << iterations << " iterations.";
  double total = 0;
  std::vector<FeedSpecs> warm_shapes = {first.specs};
  for (int i = 1; i <= iterations; ++i) {
    Clock::time_point began = Clock::now();
    Feed feed = runner.next_feed();
    if (std::find(warm_shapes.begin(), warm_shapes.end(), feed.specs) == warm_shapes.end() &&
        warm_shapes.size() < kMostWarmedShapes) {
      const Clock::time_point paused = Clock::now();
      for (int k = 0; k <= kWarmUpPasses; ++k) runner.start(kind, feed, more).finish();
      warm_shapes.push_back(feed.specs);
      began += Clock::now() - paused;
    }
    runner.start(kind, feed, more).finish();
    runner.recycle(std::move(feed));
    const double milliseconds = 1e3 * seconds_since(began);
    total += milliseconds;
    LOG(INFO) << "Iteration: " << i << " forward-backward time: " << milliseconds << " ms.";
  }

  const auto [program, timings] = runner.profile(kind, first, more, std::min(iterations, kMostProfileRepeats));
  StageTimes stages = log_layer_times(runner.net(), program, timings);
  // A whole pass cannot be timed by stage, so its time is divided in proportion to the times of the stages' ops.
  const double mean = total / iterations, scale = mean / std::max(stages[0] + stages[1] + stages[2], 1e-12);
  LOG(INFO) << "Average Forward pass: " << scale * time_of(stages, Stage::kForward) << " ms.";
  LOG(INFO) << "Average Backward pass: " << scale * time_of(stages, Stage::kBackward) << " ms.";
  if (time_of(stages, Stage::kUpdate) > 0)
    LOG(INFO) << "Average Update: " << scale * time_of(stages, Stage::kUpdate) << " ms.";
  LOG(INFO) << "Average Forward-Backward: " << mean << " ms.";
  LOG(INFO) << "Total Time: " << total << " ms.";
  LOG(INFO) << "*** Benchmark ends ***";
  for (const std::string& line : kernel_table(program, timings, job.engine().backend().info())) LOG(INFO) << line;
}

}  // namespace cortado
