#include "solver/training_step.h"

#include <algorithm>
#include <array>
#include <vector>

#include "ir/builder.h"
#include "job/recipes.h"
#include "job/stored_pass.h"
#include "proto/caffe.pb.h"
#include "solver/forward_state.h"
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
  StepTracer(const caffe::SolverParameter& solver, const Ranks* ranks, const Net& net, Builder& builder,
             const FeedSpecs& specs)
      : solver_(solver),
        rule_(solver),
        ranks_(ranks),
        net_(net),
        builder_(builder),
        specs_(specs),
        forward_state_(net, builder, specs) {}

  Trace accumulate() {
    forward_and_backward();
    for_each_gradient([&](const Parameter& param, Value gradient) {
      builder_.store(gradient_key(param), gradient, StateRole::kGradients);
    });
    builder_.set_origin(-1, Stage::kUpdate);
    if (ranks_ != nullptr) trace_kept_loss(builder_, trace_.loss);
    // An overflow in fp16 is for the update to judge.
    const Value alive = loss_scale_ ? was_alive_ : was_alive_ * is_finite(trace_.loss);
    report_alive(alive);
    forward_state_.back_up(element(numbers(), 2), was_alive_);
    forward_state_.commit_if(exact(alive));
    return std::move(trace_);
  }

  Trace update() {
    forward_and_backward();
    if (solver_.iter_size() > 1) {
      for_each_gradient([&](const Parameter& param, Value /*gradient*/) {
        builder_.store(gradient_key(param), builder_.constant(0, param.shape), StateRole::kGradients);
      });
    }
    if (ranks_ != nullptr) {
      // The verdict of all ranks decides below. This one only gives scalar statistics a common input, so that they
      // fuse.
      forward_state_.commit_if(was_alive_);
      trace_means_over_ranks(*ranks_, net_, builder_, solver_.iter_size(), trace_, was_alive_);
    }
    // Without a norm, nothing waits for all the gradients, and each is spent as soon as it is whole.
    const bool clips = solver_.clip_gradients() >= 0;
    const Value norm = clips || loss_scale_ ? gradient_norm() : Value();

    builder_.set_origin(-1, Stage::kUpdate);
    const Value finite = norm ? is_finite(trace_.loss) * is_finite(norm) : is_finite(trace_.loss);
    const Value applies = exact(was_alive_ * finite);
    // This repeats `applies`, since an op that reads an exact value cannot be fused with the one that writes it.
    const Value alive = (loss_scale_ ? trace_next_loss_scale(builder_, finite, was_alive_) : finite) * was_alive_;
    report_alive(alive);
    // A step that fp16 skips counts, although it applies no update.
    const Value counts = loss_scale_ ? exact(alive) : applies;
    forward_state_.commit_if(counts);
    if (loss_scale_) builder_.output(kAppliedOutput, applies);
    if (clips) builder_.output(kNormOutput, norm);

    const Value factor = clipping_factor(norm);
    const Value rates = numbers();
    for (size_t i = net_.params().size(); i-- > 0;) {
      update_parameter(i, factor, rates, applies, counts);
      update_average(net_.params()[i], rates, applies);
    }
    return std::move(trace_);
  }

  Trace update_from_diffs() {
    for (const NetLayer& layer : net_.layers()) builder_.add_layer(layer.name);
    for (int i = 0; i < std::ssize(net_.params()); ++i) {
      const Parameter& param = net_.params()[i];
      builder_.set_origin(param.layer, Stage::kUpdate);
      const Value diff = builder_.state(param_diff_key(net_, i), param.shape, StateRole::kGradients);
      builder_.buffer(builder_.view(diff).buffer).resizable = true;
      trace_.params.push_back(builder_.state(param.key, param.shape, StateRole::kWeights));
      trace_.param_gradients.push_back(diff);
    }
    const Value norm = gradient_norm(), applies = exact(is_finite(norm));
    builder_.output(kAliveOutput, applies);
    const Value factor = clipping_factor(norm), rates = numbers();
    for (int i = static_cast<int>(net_.params().size()); i-- > 0;) {
      const Value change = update_parameter(i, factor, rates, applies, applies);
      update_average(net_.params()[i], rates, applies);
      builder_.store(
          param_diff_key(net_, i),
          where(applies, change ? change : builder_.constant(0, net_.params()[i].shape), trace_.param_gradients[i]),
          StateRole::kGradients);
    }
    return std::move(trace_);
  }

 private:
  // Null for a solver that does not clip.
  Value clipping_factor(Value norm) const {
    const float limit = solver_.clip_gradients();
    return limit >= 0 ? where(greater(norm, limit), limit / norm, 1) : Value();
  }

  Value numbers() { return builder_.input(kNumbersInput, {.shape = {4}}); }

  // Leaves in trace_ the true gradients, summed over the passes so far.
  void forward_and_backward() {
    loss_scale_ = trace_loss_scale(builder_);
    trace_ = net_.trace(builder_, specs_, {.gradients = TraceOptions::Gradients::kLearning, .loss_scale = loss_scale_});
    output_results(net_, builder_, trace_);

    builder_.set_origin(-1, Stage::kUpdate);
    was_alive_ = 1 - builder_.state(kHeldKey, {}, StateRole::kOther);
    if (trace_.passes_checks) was_alive_ = was_alive_ * trace_.passes_checks;
    forward_state_.find_changes(trace_, /*outlives_overflow=*/static_cast<bool>(loss_scale_));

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

  // A layer may put weights that it learns into a form of its own, such as rows of length 1.
  Value weights_after_forward(size_t index) {
    const int i = static_cast<int>(index);
    if (!trace_.changed_params.contains(i) && !(trace_.call && net_.changes_param(i))) return trace_.params[index];
    return builder_.state(net_.params()[index].key, net_.params()[index].shape, StateRole::kWeights);
  }

  // Returns what it subtracts; null for a parameter that stays.
  Value update_parameter(size_t index, Value factor, Value rates, Value applies, Value counts) {
    const Parameter& param = net_.params()[index];
    Value gradient = trace_.param_gradients[index];
    const bool frozen = param.lr_mult == 0;
    const bool has_pull = gradient || solver_.weight_decay() * param.decay_mult != 0;
    if (param.statistic || (frozen && (rule_.history_holds_rate() || !has_pull))) return {};

    builder_.set_origin(param.layer, Stage::kUpdate);
    if (!gradient) gradient = builder_.constant(0, param.shape);
    if (factor) gradient = gradient * factor;
    std::vector<Value> history;
    history.reserve(rule_.history_slots());
    for (int slot = 0; slot < rule_.history_slots(); ++slot) {
      history.push_back(builder_.state(history_key(param, slot), param.shape, StateRole::kHistory));
    }
    const std::vector<Value> old_history = history;
    const Value weights = weights_after_forward(index);
    const Value change = rule_.change({.weights = weights,
                                       .gradient = times(gradient, 1 / static_cast<float>(solver_.iter_size())),
                                       .rate = times(element(rates, 0), param.lr_mult),
                                       .corrected_rate = times(element(rates, 1), param.lr_mult),
                                       .decay_mult = param.decay_mult},
                                      history);
    for (int slot = 0; slot < rule_.history_slots(); ++slot) {
      builder_.store(history_key(param, slot), where(applies, history[slot], old_history[slot]), StateRole::kHistory);
    }
    if (frozen) return {};
    builder_.store(param.key, where(applies, weights - change, trace_.params[index]), StateRole::kWeights);
    if (!solver_.snapshot_diff()) return change;
    const Value last_change = builder_.state(last_change_key(param), param.shape, StateRole::kGradients);
    builder_.store(last_change_key(param), where(counts, where(applies, change, 0), last_change),
                   StateRole::kGradients);
    return change;
  }

  void update_average(const Parameter& param, Value numbers, Value applies) {
    if (param.average_key.empty()) return;
    builder_.set_origin(param.layer, Stage::kUpdate);
    const Value present = builder_.state(param.key, param.shape, StateRole::kWeights);
    const Value average = builder_.state(param.average_key, param.shape, StateRole::kAverages);
    builder_.store(param.average_key, where(applies, average + (present - average) * element(numbers, 3), average),
                   StateRole::kAverages);
  }

  const caffe::SolverParameter& solver_;
  const UpdateRule rule_;
  const Ranks* ranks_;
  const Net& net_;
  Builder& builder_;
  const FeedSpecs& specs_;
  ForwardState forward_state_;
  Trace trace_;
  Value loss_scale_;
  Value was_alive_;  // no earlier pass went bad, and this one passes its checks
};

}  // namespace

PassRecipe accumulating_pass(const caffe::SolverParameter& solver, const Ranks* ranks) {
  return [&solver, ranks](const Net& net, Builder& builder, const FeedSpecs& specs) {
    return StepTracer(solver, ranks, net, builder, specs).accumulate();
  };
}

PassRecipe updating_pass(const caffe::SolverParameter& solver, const Ranks* ranks) {
  return [&solver, ranks](const Net& net, Builder& builder, const FeedSpecs& specs) {
    return StepTracer(solver, ranks, net, builder, specs).update();
  };
}

PassRecipe diffs_updating_pass(const caffe::SolverParameter& solver) {
  return [&solver](const Net& net, Builder& builder, const FeedSpecs& specs) {
    return StepTracer(solver, nullptr, net, builder, specs).update_from_diffs();
  };
}

Inputs StepNumbers::as_inputs() const {
  static_assert(sizeof(StepNumbers) == 4 * sizeof(float));
  return {{kNumbersInput, std::as_bytes(std::span(this, 1))}};
}

float stamp_of(int iteration) { return static_cast<float>(iteration % (1 << 24) + 1); }

float average_share_at(const caffe::SolverParameter& solver, int iteration) {
  constexpr double kLag = 9;  // as in TensorFlow: the average then reaches back about a tenth of the run
  return static_cast<float>(1 - std::min<double>(solver.ema_decay(), iteration / (iteration + kLag)));
}

StepStatus read_status(PendingPass& pass) {
  return {.held = pass.output(kAliveOutput)[0] == 0,
          .skipped = pass.has_output(kAppliedOutput) && pass.output(kAppliedOutput)[0] == 0,
          .gradient_norm = pass.has_output(kNormOutput) ? pass.output(kNormOutput)[0] : 0};
}

void hold_weights(Engine& engine) { engine.write_state(kHeldKey, std::array{1.0F}); }

void release_weights(const Net& net, Engine& engine, int iteration) {
  engine.write_state(kHeldKey, std::array{0.0F});
  restore_forward_state(net, engine, stamp_of(iteration));
  forget_kept_loss(engine);
  for (const Parameter& param : net.params()) {
    if (engine.has_state(gradient_key(param)))
      engine.write_state(gradient_key(param), std::vector<float>(param.shape.count()));
  }
}

std::string history_key(const Parameter& param, int slot) { return fmt::format("history{}/{}", slot, param.key); }

std::string last_change_key(const Parameter& param) { return "change/" + param.key; }

}  // namespace cortado
