#include "solver/rate_policy.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/suggest.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

enum Policy { kFixed, kStep, kMultistep, kExp, kInv, kPoly, kSigmoid, kCosine, kPlateau };

Policy policy_of(const caffe::SolverParameter& solver) {
  const std::vector<std::string> names = {"fixed", "step",    "multistep", "exp",    "inv",
                                          "poly",  "sigmoid", "cosine",    "plateau"};
  const auto found = std::find(names.begin(), names.end(), solver.lr_policy());
  if (found != names.end()) return static_cast<Policy>(found - names.begin());
  if (!solver.has_lr_policy()) {
    throw UserError(where(solver), "the solver has no lr_policy")
        .hint("lr_policy: \"fixed\" keeps the rate at base_lr");
  }
  throw UserError(where(solver, "lr_policy"), "unknown lr_policy '{}'", solver.lr_policy())
      .hint(did_you_mean_or_list(solver.lr_policy(), names));
}

int warm_up_length(const caffe::SolverParameter& solver) {
  return std::max(solver.warmup_iter(), solver.rampup_interval());
}

double warm_up_rate(const caffe::SolverParameter& solver, int iteration) {
  const double share = static_cast<double>(iteration) / warm_up_length(solver);
  if (solver.warmup_iter() > 0) return std::lerp(solver.warmup_start_lr(), solver.base_lr(), share);
  return std::lerp(solver.rampup_lr(), solver.base_lr(), share * share);
}

// How much of the iterations from `first` to max_iter is done.
double progress(const caffe::SolverParameter& solver, int first, int iteration) {
  return std::min(static_cast<double>(iteration - first) / std::max(solver.max_iter() - first, 1), 1.0);
}

}  // namespace

void check_rate_policy(const caffe::SolverParameter& solver) {
  const Policy policy = policy_of(solver);
  if (policy == kStep && solver.stepsize() <= 0 && solver.stepsize_epochs() <= 0) {
    throw UserError(where(solver, solver.has_stepsize() ? "stepsize" : "lr_policy"),
                    "lr_policy 'step' needs a stepsize of at least 1")
        .hint("the rate is multiplied by gamma every stepsize iterations");
  }
  if (policy == kPlateau && solver.plateau_winsize().empty()) {
    throw UserError(where(solver, "lr_policy"), "lr_policy 'plateau' needs a plateau_winsize for each drop in rate");
  }
  if (policy == kPlateau && !solver.has_gamma()) {
    throw UserError(where(solver, "lr_policy"), "lr_policy 'plateau' needs a gamma, by which the rate is multiplied");
  }
  if ((solver.warmup_iter() > 0 || solver.warmup_epochs() > 0) && solver.rampup_interval() > 0) {
    throw UserError(where(solver, "rampup_interval"), "{} and rampup_interval are two warm-ups: give only one",
                    solver.warmup_iter() > 0 ? "warmup_iter" : "warmup_epochs");
  }
  if (solver.warmup_start_lr() < 0 || solver.rampup_lr() < 0) {
    const char* field = solver.warmup_start_lr() < 0 ? "warmup_start_lr" : "rampup_lr";
    throw UserError(where(solver, field), "{} must not be negative", field);
  }
  if (solver.has_min_lr() && (solver.min_lr() < 0 || solver.min_lr() > solver.base_lr())) {
    throw UserError(where(solver, "min_lr"), "min_lr must lie between 0 and base_lr");
  }
}

RateSchedule::RateSchedule(const caffe::SolverParameter& solver) : solver_(solver), policy_(policy_of(solver)) {}

bool RateSchedule::follows_loss() const { return policy_ == kPlateau; }

void RateSchedule::observe_loss(int iteration, double smoothed_loss) {
  if (policy_ != kPlateau || iteration < warm_up_length(solver_) || smoothed_loss >= state_.lowest_loss) return;
  state_.lowest_loss = smoothed_loss;
  state_.last_event = iteration;
}

// A loss that is still to come can only put a drop off. So the device is waited for only when one seems due.
bool RateSchedule::needs_all_losses(int iteration) const {
  if (policy_ != kPlateau || state_.current_step >= solver_.plateau_winsize_size()) return false;
  const int64_t since = std::max<int64_t>(state_.last_event, warm_up_length(solver_));
  return iteration >= since + solver_.plateau_winsize(state_.current_step);
}

void RateSchedule::follow_solver_file(int iteration) {
  if (policy_ != kMultistep) return;
  int drops = 0;
  int64_t earliest = warm_up_length(solver_);  // of the next drop: an iteration has at most one
  for (const int stepvalue : solver_.stepvalue()) {
    earliest = std::max<int64_t>(earliest, stepvalue) + 1;
    if (earliest <= iteration) ++drops;
  }
  LOG_IF(WARNING, drops != state_.current_step) << fmt::format(
      "The snapshot's rate had dropped {} time(s), but the solver's stepvalues give {} before iteration {}. The run "
      "follows the solver.",
      state_.current_step, drops, iteration);
  state_.current_step = drops;
}

// Only a drop changes the state, and on a plateau no loss is still to come then.
void RateSchedule::take_back(const State& before) {
  if (state_.current_step != before.current_step) state_ = before;
}

double RateSchedule::policy_rate(int iteration) {
  const double base = solver_.base_lr(), gamma = solver_.gamma(), least = solver_.min_lr();
  int& step = state_.current_step;
  switch (static_cast<Policy>(policy_)) {
    case kFixed:
      return base;
    case kExp:
      return base * std::pow(gamma, iteration);
    case kInv:
      return base * std::pow(1 + gamma * iteration, -solver_.power());
    case kPoly:
      return least + (base - least) * std::pow(1 - progress(solver_, 0, iteration), solver_.power());
    case kSigmoid:
      return base / (1 + std::exp(-gamma * (static_cast<double>(iteration) - solver_.stepsize())));
    case kCosine:
      return std::lerp(least, base,
                       (1 + std::cos(std::numbers::pi * progress(solver_, warm_up_length(solver_), iteration))) / 2);
    case kStep:
      step = iteration / solver_.stepsize();
      break;
    case kMultistep:
      if (step < solver_.stepvalue_size() && iteration >= solver_.stepvalue(step)) {
        ++step;
        LOG(INFO) << "MultiStep Status: Iteration " << iteration << ", step = " << step;
      }
      break;
    case kPlateau:
      if (needs_all_losses(iteration)) {
        ++step;
        state_.last_event = iteration;
        LOG(INFO) << "Plateau Status: Iteration " << iteration << ", step = " << step;
      }
      break;
  }
  return base * std::pow(gamma, step);
}

float RateSchedule::advance(int iteration) {
  const double rate = iteration < warm_up_length(solver_) ? warm_up_rate(solver_, iteration) : policy_rate(iteration);
  return static_cast<float>(solver_.has_min_lr() ? std::max<double>(rate, solver_.min_lr()) : rate);
}

}  // namespace cortado
