#include "solver/health/loss_watch.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "net/net.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

constexpr int kFirstSpan = 50;
// Nets of many classes start slowly: on ImageNet, a thousand iterations at chance are usual.
constexpr int kLeastPatience = 200, kPatiencePerClass = 5;
constexpr double kNearChance = 0.98, kLeastFall = 0.01;
// A healthy run often ends a sixth above its lowest test loss, while its accuracy still improves.
constexpr double kFarAbove = 1.3, kTrainFall = 0.9, kLeastRise = 0.02;

std::optional<Chance> chance_of(const Net& net, const NetLayer& layer) {
  const LayerTraits traits = layer.layer->traits();
  if (!traits.loss_at_chance || layer.bottoms.empty()) return std::nullopt;
  const Shape& scores = net.blobs()[layer.bottoms[0]].shape;
  return Chance{traits.loss_at_chance(scores), traits.labels ? static_cast<int>(scores[traits.class_axis]) : 2};
}

}  // namespace

std::optional<Chance> chance_of(const Net& net) {
  Chance total;
  for (const Blob& blob : net.blobs()) {
    if (blob.loss_weight == 0) continue;
    const std::optional<Chance> chance = chance_of(net, net.layers()[blob.producer]);
    if (!chance || blob.loss_weight < 0) return std::nullopt;
    total.loss += blob.loss_weight * chance->loss;
    total.classes = std::max(total.classes, chance->classes);
  }
  return total.loss > 0 ? std::optional(total) : std::nullopt;
}

ChanceWatch::ChanceWatch(std::optional<Chance> chance, const caffe::SolverParameter& solver)
    : chance_(chance),
      warm_up_(std::max(solver.warmup_iter(), solver.rampup_interval())),
      last_iteration_(solver.max_iter() - 1) {}

std::optional<std::string> ChanceWatch::add_loss(int iteration, double loss) {
  if (!chance_ || iteration < warm_up_) return std::nullopt;
  span_.add(loss);
  ++seen_;
  const bool is_last = iteration == last_iteration_;
  if (span_.count() < kFirstSpan || (2 * span_.count() < seen_ && !is_last)) return std::nullopt;

  const RunningMean span = std::exchange(span_, {}), before = std::exchange(span_before_, span);
  const int64_t patience = std::max<int64_t>(kLeastPatience, int64_t{kPatiencePerClass} * chance_->classes);
  if (seen_ < (is_last ? patience / 2 : patience)) return std::nullopt;
  if (span.value() < kNearChance * chance_->loss || span.value() < (1 - kLeastFall) * before.value()) {
    return std::nullopt;
  }

  return fmt::format(
      "The loss is stuck at chance: its mean over the {} iterations up to {} is {:.4g}, and guessing among {} classes "
      "gives {:.4g}. Check that the labels belong to the data, that the records are shuffled and scaled, and that "
      "each layer has a weight_filler such as \"msra\"; 'cortado find_lr' suggests a base_lr.",
      span.count(), iteration + 1, span.value(), chance_->classes, chance_->loss);
}

void OverfitWatch::add_train_loss(double loss) {
  train_.add(loss);
  if (best_ && !best_->train_loss) best_->train_loss = loss;  // a test came before any training
}

std::optional<std::string> OverfitWatch::add_test_loss(int iteration, size_t test_net, double loss) {
  const RunningMean train = std::exchange(train_, {});
  if (!std::isfinite(loss)) return std::nullopt;
  if (!best_) first_test_loss_ = loss;
  if (!best_ || loss <= best_->test_loss) {
    best_ = {iteration, loss, train.count() > 0 ? std::optional(train.value()) : std::nullopt};
    tests_since_best_ = tests_far_above_ = 0;
    return std::nullopt;
  }
  const double best = best_->test_loss, train_at_best = best_->train_loss.value_or(0);
  const bool is_far_above = best > 0 && loss > kFarAbove * best && loss - best > kLeastRise * first_test_loss_;
  ++tests_since_best_;
  tests_far_above_ = is_far_above ? tests_far_above_ + 1 : 0;
  if (tests_since_best_ < 3 || tests_far_above_ < 2 || train.value() >= kTrainFall * train_at_best) return std::nullopt;
  return fmt::format(
      "The net overfits: between iterations {} and {}, the loss of test net #{} climbed from {:.4g} to {:.4g}, while "
      "the train loss fell from {:.4g} to {:.4g}. Try more data or augmentation, Dropout, a larger weight_decay, or "
      "an earlier snapshot.",
      best_->iteration, iteration, test_net, best, loss, train_at_best, train.value());
}

}  // namespace cortado
