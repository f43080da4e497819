#include "solver/training_step.h"

#include <array>
#include <vector>

#include "ir/builder.h"
#include "job/recipes.h"
#include "proto/caffe.pb.h"
#include "solver/loss_scale.h"
#include "solver/ranks/distributed_step.h"
#include "solver/update_rule.h"

namespace cortado {
namespace {

constexpr const char* kNumbersInput = "solver/numbers";
constexpr const char* kHeldKey = "solver/held";
const std::string kAliveOutput = "solver/alive", kAppliedOutput = "solver/applied", kNormOutput = "solver/norm";

Value element(Value vector, int index) { return reshape(slice(vector, 0, index, index + 1), {}); }

Value times(Value x, float factor) { return factor == 1 ? x : x * factor; }

class StepTracer {
 public:
  StepTracer(const caffe::SolverParameter& solver, const Ranks* ranks, const Net& net, Builder& builder)
      : solver_(solver), rule_(solver), ranks_(ranks), net_(net), builder_(builder) {}

  Trace accumulate(const FeedSpecs& specs) {
    forward_and_backward(specs);
    for_each_gradient([&](const Parameter& param, Value gradient) {
      builder_.store(gradient_key(param), gradient, StateRole::kGradients);
    });
    builder_.set_origin(-1, Stage::kUpdate);
    if (ranks_ != nullptr) trace_kept_loss(builder_, trace_.loss);
    // An overflow in fp16 is for the update to judge.
    report_alive(loss_scale_ ? was_alive_ : was_alive_ * is_finite(trace_.loss));
    return std::move(trace_);
  }

  Trace update(const FeedSpecs& specs) {
    forward_and_backward(specs);
    if (solver_.iter_size() > 1) {
      for_each_gradient([&](const Parameter& param, Value /*gradient*/) {
        builder_.store(gradient_key(param), builder_.constant(0, param.shape), StateRole::kGradients);
      });
    }
    if (ranks_ != nullptr) trace_.loss = trace_means_over_ranks(*ranks_, net_, builder_, trace_, solver_.iter_size());
    // Without a norm, nothing waits for all the gradients, and each is spent as soon as it is whole.
    const bool clips = solver_.clip_gradients() >= 0;
    const Value norm = clips || loss_scale_ ? gradient_norm() : Value();

    builder_.set_origin(-1, Stage::kUpdate);
    const Value finite = norm ? is_finite(trace_.loss) * is_finite(norm) : is_finite(trace_.loss);
    const Value applies = exact(was_alive_ * finite);
    // Not from `applies`, whose readers would need a launch of their own.
    report_alive((loss_scale_ ? trace_next_loss_scale(builder_, finite, was_alive_) : finite) * was_alive_);
    if (loss_scale_) builder_.output(kAppliedOutput, applies);
    if (clips) builder_.output(kNormOutput, norm);

    Value factor;
    if (clips) factor = where(greater(norm, solver_.clip_gradients()), solver_.clip_gradients() / norm, 1);
    const Value numbers = builder_.input(kNumbersInput, {.shape = {2}});
    for (size_t i = net_.params().size(); i-- > 0;) update_parameter(i, factor, numbers, applies);
    return std::move(trace_);
  }

 private:
  // Leaves in trace_ the true gradients, summed over the passes so far.
  void forward_and_backward(const FeedSpecs& specs) {
    loss_scale_ = trace_loss_scale(builder_);
    std::vector<Value> carries;
    for (const Carry& carry : net_.carries()) {
      carries.push_back(builder_.state(carry.key, carry.shape, StateRole::kOther));
    }
    trace_ = net_.trace(builder_, specs, {.gradients = TraceOptions::Gradients::kLearning, .loss_scale = loss_scale_});
    output_results(net_, builder_, trace_);

    builder_.set_origin(-1, Stage::kUpdate);
    was_alive_ = 1 - builder_.state(kHeldKey, {}, StateRole::kOther);
    if (trace_.passes_checks) was_alive_ = was_alive_ * trace_.passes_checks;
    // A bad pass must not reach the carries that its replay reads, nor the statistics of a run that goes on after it.
    const auto is_sound = [&](Value after) { return was_alive_ * is_finite(trace_.loss) * is_finite(after); };
    for (size_t i = 0; i < carries.size(); ++i) {
      const std::string& key = net_.carries()[i].key;
      const Value after = builder_.state(key, carries[i].shape(), StateRole::kOther);
      builder_.store(key, where(is_sound(after), after, carries[i]), StateRole::kOther);
    }
    for (const auto& [param, after] : changed_statistics(net_, builder_, trace_)) {
      const Value keeps = loss_scale_ ? is_sound(after) : was_alive_;
      builder_.store(net_.params()[param].key, where(keeps, after, trace_.params[param]), StateRole::kWeights);
    }

    const Value unscale = loss_scale_ ? 1 / loss_scale_ : Value();
    for_each_gradient([&](const Parameter& param, Value& gradient) {
      if (is_narrow(builder_.dtype(gradient))) gradient = exact(gradient);
      if (unscale) gradient = gradient * unscale;
      if (solver_.iter_size() > 1) {
        gradient = builder_.state(gradient_key(param), param.shape, StateRole::kGradients) + gradient;
      }
    });
  }

  // In the order in which the backward pass makes them.
  template <typename Action>
  void for_each_gradient(Action action) {
    for (size_t i = net_.params().size(); i-- > 0;) {
      if (!trace_.param_gradients[i]) continue;
      builder_.set_origin(net_.params()[i].layer, Stage::kUpdate);
      action(net_.params()[i], trace_.param_gradients[i]);
    }
  }

  Value gradient_norm() {
    std::vector<Value> squares;
    for_each_gradient(
        [&](const Parameter& /*param*/, Value gradient) { squares.push_back(reshape(sum(gradient * gradient), {1})); });
    builder_.set_origin(-1, Stage::kUpdate);
    return squares.empty() ? builder_.constant(0) : exact(sqrt(sum(concat(squares, 0))));
  }

  void report_alive(Value alive) {
    builder_.store(kHeldKey, 1 - alive, StateRole::kOther);
    builder_.output(kAliveOutput, alive);
  }

  void update_parameter(size_t index, Value factor, Value numbers, Value applies) {
    const Parameter& param = net_.params()[index];
    Value gradient = trace_.param_gradients[index];
    const bool frozen = param.lr_mult == 0;
    const bool has_pull = gradient || solver_.weight_decay() * param.decay_mult != 0;
    if (param.statistic || (frozen && (rule_.history_holds_rate() || !has_pull))) return;

    builder_.set_origin(param.layer, Stage::kUpdate);
    if (!gradient) gradient = builder_.constant(0, param.shape);
    if (factor) gradient = gradient * factor;
    std::vector<Value> history;
    history.reserve(rule_.history_slots());
    for (int slot = 0; slot < rule_.history_slots(); ++slot) {
      history.push_back(builder_.state(history_key(param, slot), param.shape, StateRole::kHistory));
    }
    const std::vector<Value> old_history = history;
    const Value weights = trace_.params[index];
    const Value change = rule_.change({.weights = weights,
                                       .gradient = times(gradient, 1 / static_cast<float>(solver_.iter_size())),
                                       .rate = times(element(numbers, 0), param.lr_mult),
                                       .corrected_rate = times(element(numbers, 1), param.lr_mult),
                                       .decay_mult = param.decay_mult},
                                      history);
    for (int slot = 0; slot < rule_.history_slots(); ++slot) {
      builder_.store(history_key(param, slot), where(applies, history[slot], old_history[slot]), StateRole::kHistory);
    }
    if (frozen) return;
    builder_.store(param.key, where(applies, weights - change, weights), StateRole::kWeights);
    if (solver_.snapshot_diff())
      builder_.store(last_change_key(param), where(applies, change, 0), StateRole::kGradients);
  }

  const caffe::SolverParameter& solver_;
  const UpdateRule rule_;
  const Ranks* ranks_;
  const Net& net_;
  Builder& builder_;
  Trace trace_;
  Value loss_scale_;
  Value was_alive_;  // no earlier pass went bad, and this one passes its checks
};

}  // namespace

PassRecipe accumulating_pass(const caffe::SolverParameter& solver, const Ranks* ranks) {
  return [&solver, ranks](const Net& net, Builder& builder, const FeedSpecs& specs) {
    return StepTracer(solver, ranks, net, builder).accumulate(specs);
  };
}

PassRecipe updating_pass(const caffe::SolverParameter& solver, const Ranks* ranks) {
  return [&solver, ranks](const Net& net, Builder& builder, const FeedSpecs& specs) {
    return StepTracer(solver, ranks, net, builder).update(specs);
  };
}

Inputs StepNumbers::as_inputs() const {
  static_assert(sizeof(StepNumbers) == 2 * sizeof(float));
  return {{kNumbersInput, std::as_bytes(std::span(this, 1))}};
}

StepStatus read_status(PendingPass& pass) {
  return {.held = pass.output(kAliveOutput)[0] == 0,
          .skipped = pass.has_output(kAppliedOutput) && pass.output(kAppliedOutput)[0] == 0,
          .gradient_norm = pass.has_output(kNormOutput) ? pass.output(kNormOutput)[0] : 0};
}

void release_weights(const Net& net, Engine& engine) {
  engine.write_state(kHeldKey, std::array{0.0F});
  for (const Parameter& param : net.params()) {
    if (engine.has_state(gradient_key(param)))
      engine.write_state(gradient_key(param), std::vector<float>(param.shape.count()));
  }
}

std::string history_key(const Parameter& param, int slot) { return fmt::format("history{}/{}", slot, param.key); }

std::string last_change_key(const Parameter& param) { return "change/" + param.key; }

}  // namespace cortado
