#include "solver/health/health.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "proto/caffe.pb.h"

namespace cortado {
namespace {

// The first window opens the run, since a rate that is too high does its harm at once. Later ones end after 200, 800,
// 3200... iterations, or the second at the end of a shorter run.
constexpr int64_t kWindow = 16, kFirstHorizon = 200, kHorizonGrowth = 4;
// AdaGrad's history sums the whole run, so a window must not become too small a part of it.
constexpr int64_t kMostWindowsInRun = 1024;
// An update below this share of the weights' size, in one iteration, is too small. A thousandth is typical.
constexpr double kTinyUpdate = 1e-5;
// Below this loss, gradients may be zero because nothing is left to learn.
constexpr double kSolved = 1e-3;

}  // namespace

HealthWatch::HealthWatch(const caffe::SolverParameter& solver, const Net& net, Engine& engine, int first_iteration)
    : solver_(solver),
      chance_(chance_of(net), solver),
      overfits_(solver.test_iter_size()),
      dead_units_(solver, net, engine),
      update_sizes_(net, engine),
      first_iteration_(first_iteration),
      next_look_(first_iteration),
      horizon_(kWindow) {
  if (solver.base_lr() == 0) {  // the run is not meant to learn
    warned_.set();
    next_look_ = -1;
  }
}

void HealthWatch::warn(Warning kind, const std::optional<std::string>& message) {
  if (!message || warned_[kind]) return;
  warned_.set(kind);
  LOG(WARNING) << *message;
}

void HealthWatch::iteration_finished(int iteration, float loss, float rate) {
  if (!first_loss_) first_loss_ = loss;
  if (in_window_) {
    window_rates_.push_back(rate);
    window_loss_.add(loss);
  }
  for (OverfitWatch& overfit : overfits_) overfit.add_train_loss(loss);
  warn(kChance, chance_.add_loss(iteration, loss));
}

void HealthWatch::tested(int iteration, size_t test_net, float loss) {
  // Before any training, BatchNorm has no statistics, and may overflow.
  if (!std::isfinite(loss) && iteration > 0) {
    warn(kBadTestLoss,
         fmt::format("The test loss is not finite: test net #{} gives {} at iteration {}. Its data may hold NaN, or be "
                     "scaled unlike the train net's; 'cortado test' on a snapshot names the first layer at fault.",
                     test_net, loss, iteration));
  }
  warn(kOverfit, overfits_[test_net].add_test_loss(iteration, test_net, loss));
}

void HealthWatch::look(int iteration) { in_window_ ? end_window(iteration) : begin_window(); }

void HealthWatch::begin_window() {
  in_window_ = true;
  window_rates_.clear();
  window_loss_ = {};
  next_look_ = first_iteration_ + horizon_;
  update_sizes_.begin();
  if (!warned_[kDeadUnits]) dead_units_.begin();
}

void HealthWatch::end_window(int iteration) {
  if (is_first_window()) first_window_loss_ = window_loss_.value();
  if (std::abs(window_loss_.value()) > kSolved) {
    if (!warned_[kDeadUnits]) warn(kDeadUnits, dead_units_.end(iteration, window_rates_));
    judge_updates(iteration);
  }
  in_window_ = false;
  horizon_ = is_first_window()
                 ? std::clamp<int64_t>(solver_.max_iter() - first_iteration_, 2 * kWindow + 2, kFirstHorizon)
                 : horizon_ * kHorizonGrowth;
  ++windows_;
  const int64_t end = first_iteration_ + horizon_;
  next_look_ = end - std::min(std::max(kWindow, end / kMostWindowsInRun), horizon_ / 2);
}

void HealthWatch::judge_updates(int iteration) {
  const std::optional<UpdateSizes::Spread> moved = update_sizes_.end();
  if (!moved || !first_loss_) return;
  const double loss = window_loss_.value(), steps = window_loss_.count();
  const double loss_growth = *first_loss_ > 0 ? loss / *first_loss_ : 0;

  // Weights that start small move by more than their size in a healthy run too, but then the loss falls.
  const double typical = moved->median.share * kWindow / steps;
  if ((typical > 1 && loss_growth > 1.5) || (typical > 10 && loss_growth > 1)) {
    warn(
        kLargeUpdates,
        fmt::format("Updates are far too large: the weights of a typical layer, '{}', moved by {:.3g} times their size "
                    "in the {} iterations up to {}, and the loss has gone from {:.4g} to {:.4g}. Try a lower base_lr "
                    "('cortado find_lr' suggests one), warmup_iter, clip_gradients, or inputs scaled to about 1.",
                    moved->median.layer, moved->median.share, steps, iteration, *first_loss_, loss));
  }

  // Small updates are right in a warm-up and late in a run, so they are judged once, as soon as the rate is up.
  if (is_first_window() || first_iteration_ > 0 || window_rates_.back() < solver_.base_lr() / 2) return;
  if (std::exchange(judged_small_updates_, true) || warned_[kDeadUnits] || warned_[kLargeUpdates]) return;
  if (moved->largest.share / steps < kTinyUpdate && loss > 0.8 * first_window_loss_) {
    warn(
        kSmallUpdates,
        fmt::format("Updates are far too small: by iteration {}, the weights that move most, in '{}', change by {:.2g} "
                    "of their size in a step, where about 0.001 is usual. Try a higher base_lr ('cortado find_lr' "
                    "suggests one), and check lr_mult, loss_weight, the fillers and the scale of the inputs.",
                    iteration, moved->largest.layer, moved->largest.share / steps));
  }
}

}  // namespace cortado
