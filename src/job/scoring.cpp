#include "job/scoring.h"

#include <deque>

#include "job/inspection.h"
#include "job/recipes.h"

namespace cortado {
namespace {

// An output may change its size from pass to pass. Each element is averaged over the passes that had it.
class ScoreMeans {
 public:
  // `share` is the pass's part of a whole batch.
  void add(const Scores& scores, double share = 1) {
    loss_.add(scores.loss, share);
    outputs_.resize(scores.outputs.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      // An output that shrinks with the batch has values of single samples, which count in full.
      const double weight = scores.outputs[i].size() == outputs_[i].size() ? share : 1;
      outputs_[i].resize(std::max(outputs_[i].size(), scores.outputs[i].size()));
      for (size_t k = 0; k < scores.outputs[i].size(); ++k) outputs_[i][k].add(scores.outputs[i][k], weight);
    }
  }

  Scores means() const {
    Scores scores{.loss = loss_.value()};
    for (const std::vector<Mean>& output : outputs_) {
      scores.outputs.emplace_back();
      for (const Mean& element : output) scores.outputs.back().push_back(element.value());
    }
    return scores;
  }

 private:
  struct Mean {
    double sum = 0, weights = 0;

    void add(float sample, double weight) {
      sum += sample * weight;
      weights += weight;
    }
    float value() const { return weights > 0 ? static_cast<float>(sum / weights) : 0; }
  };

  Mean loss_;
  std::vector<std::vector<Mean>> outputs_;
};

}  // namespace

Scores read_scores(const Net& net, PendingPass& pass) {
  Scores scores{.loss = pass.output(kLossOutput)[0]};
  for (const NetOutput& output : net.outputs()) scores.outputs.push_back(pass.output(blob_output(output.blob)));
  return scores;
}

Scores mean_of(const std::vector<Scores>& passes, double last_share) {
  ScoreMeans means;
  for (const Scores& pass : passes) means.add(pass, &pass == &passes.back() ? last_share : 1);
  return means.means();
}

std::optional<Scores> score(NetRunner& runner, int kind, const ScoringOptions& options) {
  ScoreMeans means;
  std::deque<PendingPass> in_flight;
  int finished = 0;
  const std::optional<Epoch>& epoch = options.epoch;
  const auto is_short = [&](int number) { return epoch && epoch->ends_short() && number == options.passes - 1; };
  const auto finish_oldest = [&] {
    PendingPass& pass = in_flight.front();
    pass.finish();
    means.add(read_scores(runner.net(), pass), is_short(finished) ? epoch->last_share() : 1);
    if (options.on_pass) options.on_pass(finished, pass);
    ++finished;
    in_flight.pop_front();
  };
  for (int number = 0; number < options.passes && !(options.interrupted && options.interrupted()); ++number) {
    Feed feed = runner.next_feed();
    if (is_short(number)) feed = cut_last_batch(runner.net(), *epoch, std::move(feed));
    if (options.inspect >= 0) log_debug_info(runner.net(), inspect(runner, options.inspect, feed));
    in_flight.push_back(runner.start(kind, feed));
    runner.recycle(std::move(feed));
    while (!in_flight.empty() && (in_flight.size() > kPassesInFlight || in_flight.front().ready())) finish_oldest();
  }
  while (!in_flight.empty()) finish_oldest();
  runner.net().flush_sinks();
  if (finished < options.passes) return std::nullopt;
  return means.means();
}

std::string describe_value(const std::string& name, float value, float loss_weight) {
  const std::string line = fmt::format("{} = {:g}", name, value);
  return loss_weight == 0 ? line : fmt::format("{} (* {:g} = {:g} loss)", line, loss_weight, loss_weight * value);
}

std::vector<std::string> describe_outputs(const Net& net, const Scores& scores) {
  std::vector<std::string> lines;
  for (size_t i = 0; i < scores.outputs.size(); ++i) {
    const NetOutput& output = net.outputs()[i];
    const float weight = net.blobs()[output.blob].loss_weight;
    for (const float value : scores.outputs[i]) lines.push_back(describe_value(output.name, value, weight));
  }
  return lines;
}

}  // namespace cortado
