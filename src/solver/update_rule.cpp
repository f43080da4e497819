#include "solver/update_rule.h"

#include <algorithm>
#include <cmath>

#include "base/suggest.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

enum Type { kSgd, kNesterov, kAdaGrad, kRmsProp, kAdaDelta, kAdam, kAdamW };

Type type_of(const caffe::SolverParameter& solver) {
  const std::vector<std::string> names = {"SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam", "AdamW"};
  const auto found = std::find(names.begin(), names.end(), solver.type());
  if (found != names.end()) return static_cast<Type>(found - names.begin());
  throw UserError(where(solver, "type"), "unknown solver type '{}'", solver.type())
      .hint(did_you_mean_or_list(solver.type(), names));
}

void check_fraction(const caffe::SolverParameter& solver, const char* field, float value) {
  if (value >= 0 && value < 1) return;
  throw UserError(where(solver, field), "{} needs a {} of at least 0 and less than 1, not {}", solver.type(), field,
                  value);
}

Value moving_average(Value average, Value sample, float keep) { return keep * average + (1 - keep) * sample; }

}  // namespace

void check_update_rule(const caffe::SolverParameter& solver) {
  const Type type = type_of(solver);
  if ((type == kAdaGrad || type == kRmsProp) && solver.momentum() != 0) {
    throw UserError(where(solver, "momentum"), "{} has no momentum", solver.type()).hint("remove the field");
  }
  if (type == kRmsProp) check_fraction(solver, "rms_decay", solver.rms_decay());
  if (type == kAdam || type == kAdamW) {
    check_fraction(solver, "momentum", solver.momentum());
    check_fraction(solver, "momentum2", solver.momentum2());
  }
  const std::string& regularization = solver.regularization_type();
  if (regularization != "L1" && regularization != "L2" && solver.weight_decay() != 0) {
    throw UserError(where(solver, "regularization_type"), "unknown regularization_type '{}'", regularization)
        .hint(did_you_mean_or_list(regularization, {"L1", "L2"}));
  }
}

UpdateRule::UpdateRule(const caffe::SolverParameter& solver) : solver_(solver), type_(type_of(solver)) {}

int UpdateRule::history_slots() const { return type_ == kAdaDelta || type_ == kAdam || type_ == kAdamW ? 2 : 1; }

bool UpdateRule::history_holds_rate() const { return type_ == kSgd || type_ == kNesterov; }

bool UpdateRule::holds_squares(int slot) const {
  return slot == 1 || type_ == kAdaGrad || type_ == kRmsProp || type_ == kAdaDelta;
}

bool UpdateRule::can_go_on_from(std::string_view type) const {
  if (history_holds_rate()) return type == "SGD" || type == "Nesterov";
  if (type_ == kAdam || type_ == kAdamW) return type == "Adam" || type == "AdamW";
  return type == solver_.type();
}

float UpdateRule::rate_correction(int iteration) const {
  if (type_ != kAdam && type_ != kAdamW) return 1;
  const double steps = iteration + 1.0;
  return static_cast<float>(std::sqrt(1 - std::pow(solver_.momentum2(), steps)) /
                            (1 - std::pow(solver_.momentum(), steps)));
}

UpdateRule::Memory UpdateRule::memory(double rate) const {
  if (history_holds_rate()) return {solver_.momentum(), rate};
  if (type_ == kAdaGrad) return {1, 1};
  const double keep = type_ == kRmsProp ? solver_.rms_decay() : solver_.momentum();
  return {keep, 1 - keep};
}

double UpdateRule::idle_sample(double weight, float decay_mult) const {
  if (type_ == kAdamW || weight == 0) return 0;
  const double pull = solver_.weight_decay() * decay_mult *
                      (solver_.regularization_type() == "L1" ? std::copysign(1.0, weight) : weight);
  return holds_squares(0) ? pull * pull : pull;
}

Value UpdateRule::change(const Operands& operands, std::vector<Value>& history) const {
  const float momentum = solver_.momentum(), delta = solver_.delta();
  const Value rate = operands.rate;
  Value decay;
  if (const float strength = solver_.weight_decay() * operands.decay_mult; strength != 0) {
    decay = strength * (solver_.regularization_type() == "L1" ? sign(operands.weights) : operands.weights);
  }
  const Value g = decay && type_ != kAdamW ? operands.gradient + decay : operands.gradient;

  Value& h = history[0];
  switch (static_cast<Type>(type_)) {
    case kSgd:
      h = momentum * h + rate * g;
      return h;
    case kNesterov: {
      const Value before = h;
      h = momentum * h + rate * g;
      return (1 + momentum) * h - momentum * before;
    }
    case kAdaGrad:
      h = h + g * g;
      return rate * (g / (sqrt(h) + delta));
    case kRmsProp:
      h = moving_average(h, g * g, solver_.rms_decay());
      return rate * (g / (sqrt(h) + delta));
    case kAdaDelta: {
      h = moving_average(h, g * g, momentum);
      const Value step = g * sqrt((history[1] + delta) / (h + delta));
      history[1] = moving_average(history[1], step * step, momentum);
      return rate * step;
    }
    case kAdam:
    case kAdamW:
      break;
  }
  h = moving_average(h, g, momentum);
  history[1] = moving_average(history[1], g * g, solver_.momentum2());
  const Value step = operands.corrected_rate * (h / (sqrt(history[1]) + delta));
  return decay && type_ == kAdamW ? step + rate * decay : step;
}

}  // namespace cortado
