// The walk that turns a Net's layers into the ops of a Program.

#include <algorithm>

#include "ir/builder.h"
#include "layers/builtin.h"
#include "layers/helpers.h"
#include "layers/idle_rows.h"
#include "net/graph_wiring.h"
#include "net/interventions.h"
#include "net/layer_shapes.h"
#include "net/net.h"

namespace cortado {
namespace {

using Gradients = TraceOptions::Gradients;

// What one layer's forward pass leaves for its backward pass.
struct Frame {
  const NetLayer* layer = nullptr;
  int index = 0;   // in the Net
  int origin = 0;  // in the Builder
  std::vector<Shape> top_shapes;
  std::vector<Value> params, carry;
  std::map<std::string, Value> saved;
};

// What all layers of one walk share.
struct Walk {
  const Net& net;
  Builder& builder;
  const TraceOptions& options;
  Trace trace;
  std::vector<Value> current_params;  // after the stores so far
  std::vector<bool> blob_wants_gradient, param_wants_gradient;
};

// Caffe goes by each layer's own param block. So a layer that is tied to a frozen blob, and states no lr_mult itself,
// still adds to that blob's gradient. No weight moves by it, but it counts in the norm for clipping.
bool is_tied_without_lr_mult(const NetLayer& layer, int blob) {
  const auto& specs = layer.definition->param();
  return blob < specs.size() && !specs[blob].name().empty() && !specs[blob].has_lr_mult();
}

bool asks_for_gradient(const Walk& walk, const NetLayer& layer, int blob) {
  const int param = layer.params.at(blob).param;
  return walk.param_wants_gradient[param] ||
         (!walk.net.params()[param].statistic && is_tied_without_lr_mult(layer, blob));
}

template <typename Interface>
class LayerPass : public Interface, public PaddedPass {
 public:
  LayerPass(Walk& walk, Frame& frame) : walk_(walk), frame_(frame), layer_(*frame.layer) {}

  bool training() const override { return layer_.training; }
  int num_bottoms() const override { return static_cast<int>(layer_.bottoms.size()); }
  int num_tops() const override { return static_cast<int>(layer_.tops.size()); }
  Value bottom(int i) const override { return walk_.trace.blobs[layer_.bottoms.at(i)]; }
  const Shape& top_shape(int i) const override { return frame_.top_shapes.at(i); }
  Value param(int i) const override { return frame_.params.at(i); }
  Value constant(float number, const Shape& shape) const override { return walk_.builder.constant(number, shape); }
  Value uniform(const Shape& shape, int draw) const override { return walk_.builder.uniform(key(), salt(draw), shape); }
  Value gaussian(const Shape& shape, int draw) const override {
    return walk_.builder.gaussian(key(), salt(draw), shape);
  }
  Value real_rows() const override {
    if (layer_.padding_from < 0) return {};
    return greater_equal(walk_.trace.blobs[walk_.net.layers()[layer_.padding_from].tops[0]], 0);
  }

 protected:
  static Value fitted(Value value, const Shape& shape, const char* what, int i) {
    if (value.shape().count() != shape.count()) {
      throw UserError("it gives {} for {} {}, which is {}", value.shape().to_string(), what, i, shape.to_string());
    }
    return value.shape() == shape ? value : reshape(value, shape);
  }

  Walk& walk_;
  Frame& frame_;
  const NetLayer& layer_;

 private:
  Value key() const { return walk_.builder.input(Net::kRandomKeyInput, {Shape{2}}); }
  uint32_t salt(int draw) const { return static_cast<uint32_t>(Random(layer_.salt).bits(draw)); }
};

class ForwardPass final : public LayerPass<Forward> {
 public:
  using LayerPass::LayerPass;

  void set_top(int i, Value value) override {
    const int blob = layer_.tops.at(i);
    walk_.trace.blobs[blob] = fitted(value, top_shape(i), "top", i);
    walk_.builder.name_value(walk_.trace.blobs[blob], walk_.net.blobs()[blob].name);
  }
  void save(const std::string& name, Value value) override { frame_.saved[name] = value; }
  void store_param(int i, Value value) override {
    const int index = layer_.params.at(i).param;
    const Parameter& param = walk_.net.params()[index];
    walk_.current_params[index] = fitted(value, param.shape, "blob", i);
    if (walk_.options.side_effects) walk_.builder.store(param.key, walk_.current_params[index], StateRole::kWeights);
  }
  void require(Value holds, Value offender, const std::string& message) override {
    const Value passes = less_equal(add_check(holds, offender, message, false), Check::kPassed);
    Value& passes_all = walk_.trace.passes_checks;
    passes_all = passes_all ? passes_all * passes : passes;
  }
  void warn_unless(Value holds, Value offender, const std::string& message) override {
    add_check(holds, offender, message, true);
  }

 private:
  Value add_check(Value holds, Value offender, const std::string& message, bool only_warns) {
    // One reduction tells both whether it failed and at what.
    const Value shown = where(is_finite(offender), maximum(exact(offender), Check::kPassed / 2), Check::kNotFinite);
    const std::string name = fmt::format("{}/check{}", walk_.net.options().name, walk_.trace.checks.size());
    const Value verdict = max(where(holds, Check::kPassed, shown));
    walk_.builder.output(name, verdict);
    walk_.trace.checks.push_back({name, frame_.index, message, only_warns});
    return verdict;
  }
};

class BackwardPass final : public LayerPass<Backward> {
 public:
  using LayerPass::LayerPass;

  Value top(int i) const override { return walk_.trace.blobs[layer_.tops.at(i)]; }
  Value saved(const std::string& name) const override {
    const auto found = frame_.saved.find(name);
    if (found == frame_.saved.end()) throw UserError("its forward pass saved nothing as '{}'", name);
    return found->second;
  }
  bool has_top_grad(int i) const override { return static_cast<bool>(walk_.trace.blob_gradients[layer_.tops.at(i)]); }
  Value top_grad(int i) const override {
    return has_top_grad(i) ? walk_.trace.blob_gradients[layer_.tops[i]] : constant(0, top_shape(i));
  }
  void add_bottom_grad(int i, Value gradient) override {
    const int blob = layer_.bottoms.at(i);
    if (!layer_.propagate_down[i] || !walk_.blob_wants_gradient[blob]) return;
    Value& total = walk_.trace.blob_gradients[blob];
    total = accumulate(total, fitted(gradient, bottom(i).shape(), "the gradient of bottom", i));
    total = walk_.builder.conform(total, bottom(i));
    walk_.builder.name_value(total, walk_.net.blobs()[blob].name);
  }
  void add_param_grad(int i, Value gradient) override {
    const int index = layer_.params.at(i).param;
    // Whenever Caffe runs a recurrent layer backward, it computes the gradients of frozen blobs too.
    const bool is_recurrent = dynamic_cast<const CarryingLayer*>(layer_.layer.get()) != nullptr;
    if (!asks_for_gradient(walk_, layer_, i) && !is_recurrent) return;
    Value& total = walk_.trace.param_gradients[index];
    total = accumulate(total, fitted(gradient, walk_.net.params()[index].shape, "the gradient of blob", i));
    walk_.builder.mark_gradient(total);
  }
};

class Tracer {
 public:
  Tracer(const Net& net, Builder& builder, const FeedSpecs& specs, const TraceOptions& options,
         Interventions interventions = {})
      : net_(net),
        builder_(builder),
        specs_(specs),
        interventions_(std::move(interventions)),
        walk_{net, builder, options} {
    CORTADO_ASSERT(specs.size() == net.feeders().size());
    trace().blobs.resize(net.blobs().size());
    trace().blob_gradients.resize(net.blobs().size());
    trace().param_gradients.resize(net.params().size());
    trace().params.resize(net.params().size());
    walk_.current_params.resize(net.params().size());
  }

  Trace& trace() { return walk_.trace; }

  // The layers before number `end`.
  void forward(int end) {
    frames_.resize(end);
    for (int index = 0; index < end; ++index) {
      const NetLayer& layer = net_.layers()[index];
      Frame& frame = frames_[index];
      frame = {.layer = &layer, .index = index, .origin = builder_.add_layer(layer.name)};
      builder_.set_origin(frame.origin, Stage::kForward);
      in_layer(layer, [&] { forward_layer(frame); });
    }
    if (!trace().loss) trace().loss = builder_.constant(0);
  }

  void backward() {
    find_wanted_gradients();
    const std::vector<float> weights = seed_weights();
    std::map<int, Value> withheld;  // from the layers whose tops were replaced
    for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
      builder_.set_origin(frame->origin, Stage::kBackward);
      bool reaches_loss = false;
      for (const int blob : frame->layer->tops) {
        Value& gradient = trace().blob_gradients[blob];
        if (weights[blob] != 0 && walk_.blob_wants_gradient[blob])
          gradient = accumulate(gradient, seed(blob, weights[blob]));
        if (const Value given = given_for(blob, interventions_.gradients, "the gradient of ")) {
          gradient = accumulate(gradient, given);
        }
        if (interventions_.blobs.contains(blob)) std::swap(withheld[blob], gradient);
        reaches_loss = reaches_loss || gradient;
      }
      if (reaches_loss) in_layer(*frame->layer, [&] { backward_layer(*frame); });
    }
    for (const auto& entry : withheld) trace().blob_gradients[entry.first] = entry.second;
  }

 private:
  void forward_layer(Frame& frame) {
    const NetLayer& layer = *frame.layer;
    const LayerShapes shapes = infer(layer);
    for (int i = 0; i < shapes.num_tops(); ++i) frame.top_shapes.push_back(shapes.top(i));
    read_params(frame, shapes);

    ForwardPass pass(walk_, frame);
    if (const auto* fed = dynamic_cast<const FedLayer*>(layer.layer.get())) {
      fed->forward_from_feeds(pass, feeds(layer));
    } else if (const auto* carrying = dynamic_cast<const CarryingLayer*>(layer.layer.get())) {
      forward_with_carry(*carrying, pass, frame, shapes.carries());
    } else {
      layer.layer->forward(pass);
    }
    if (dynamic_cast<const SinkLayer*>(layer.layer.get()) != nullptr && walk_.options.side_effects) add_sink(frame);

    for (size_t i = 0; i < layer.tops.size(); ++i) {
      Value& top = trace().blobs[layer.tops[i]];
      if (!top) throw UserError("its forward pass gives no value for top {}", i);
      if (const Value given = given_for(layer.tops[i], interventions_.blobs, "")) top = given;
      const float weight = net_.blobs()[layer.tops[i]].loss_weight;
      if (weight == 0) continue;
      trace().loss = accumulate(trace().loss, scaled(top.shape().rank() == 0 ? exact(top) : sum(top), weight));
    }
  }

  // Null if the caller gave none.
  Value given_for(int blob, const std::map<int, Value>& given, const char* what) {
    const auto found = given.find(blob);
    if (found == given.end()) return {};
    const Value own = trace().blobs[blob];
    if (found->second.shape() != own.shape()) {
      throw UserError("{}'{}' is given as {}, but is {} in this pass", what, net_.blobs()[blob].name,
                      found->second.shape().to_string(), own.shape().to_string());
    }
    return builder_.conform(found->second, own);
  }

  LayerShapes infer(const NetLayer& layer) {
    std::vector<Shape> bottoms(layer.bottoms.size());
    for (size_t i = 0; i < bottoms.size(); ++i) bottoms[i] = trace().blobs[layer.bottoms[i]].shape();
    const int feeder = feeder_read_by(layer, net_.layers());
    return {layer, std::move(bottoms), feeder < 0 ? std::vector<TensorSpec>() : specs_[feeder]};
  }

  void read_params(Frame& frame, const LayerShapes& shapes) {
    const std::vector<NetLayer::Use>& uses = frame.layer->params;
    CORTADO_ASSERT(uses.size() == shapes.params().size());
    for (size_t i = 0; i < uses.size(); ++i) {
      if (shapes.params()[i].shape != uses[i].shape) {
        throw UserError("this input needs weights of {}, but they were set up as {}",
                        shapes.params()[i].shape.to_string(), uses[i].shape.to_string())
            .hint("resize or crop the inputs to one size, or pool globally before this layer");
      }
      Value& current = walk_.current_params[uses[i].param];
      if (!current) {
        const Parameter& param = net_.params()[uses[i].param];
        current = trace().params[uses[i].param] = builder_.state(param.key, param.shape, StateRole::kWeights);
      }
      frame.params.push_back(reshape(current, uses[i].shape));
    }
  }

  std::vector<Value> feeds(const NetLayer& layer) {
    std::vector<Value> values;
    const int index = feeder_read_by(layer, net_.layers());
    if (index < 0) return values;
    const Feeder& feeder = net_.feeders()[index];
    for (const TensorSpec& spec : specs_[index]) {
      const std::string& name = feeder.names.at(values.size());
      const bool is_constant = feeder.kind == Feeder::Kind::kConstant;
      CORTADO_ASSERT(!is_constant || !spec.channels_last);
      values.push_back(is_constant ? builder_.state(name, spec.shape, StateRole::kOther, spec.dtype)
                                   : builder_.input(name, spec));
    }
    return values;
  }

  void forward_with_carry(const CarryingLayer& layer, Forward& pass, Frame& frame, const std::vector<Shape>& shapes) {
    std::vector<std::string> keys;
    for (size_t i = 0; i < shapes.size(); ++i) {
      // Another number of streams cannot continue those of the set-up shape, so it has a carry of its own.
      const Carry& carry = net_.carries()[frame.layer->carries.at(i)];
      keys.push_back(shapes[i] == carry.shape ? carry.key : carry.key + "/" + shapes[i].to_string());
      frame.carry.push_back(builder_.state(keys[i], shapes[i], StateRole::kOther));
    }
    const std::vector<Value> next = layer.forward_from_carry(pass, frame.carry);
    for (size_t i = 0; i < keys.size() && walk_.options.side_effects; ++i) {
      builder_.store(keys[i], next.at(i), StateRole::kOther);
    }
  }

  void add_sink(const Frame& frame) {
    SinkCall call{.layer = frame.index};
    for (const int blob : frame.layer->bottoms) {
      call.outputs.push_back(
          fmt::format("{}/sink{}.{}", net_.options().name, trace().sinks.size(), call.outputs.size()));
      call.shapes.push_back(trace().blobs[blob].shape());
      builder_.output(call.outputs.back(), trace().blobs[blob]);
    }
    trace().sinks.push_back(std::move(call));
  }

  // A blob wants a gradient if a path that is not cut leads to it from a parameter that wants one.
  void find_wanted_gradients() {
    const bool all = walk_.options.gradients == Gradients::kAll || net_.force_backward();
    for (const Parameter& param : net_.params()) {
      walk_.param_wants_gradient.push_back(!param.statistic && (all || param.lr_mult != 0));
    }
    walk_.blob_wants_gradient.resize(net_.blobs().size());
    for (const NetLayer& layer : net_.layers()) {
      bool wanted = all;
      for (int i = 0; i < std::ssize(layer.params); ++i) wanted = wanted || asks_for_gradient(walk_, layer, i);
      for (size_t i = 0; i < layer.bottoms.size(); ++i) {
        wanted = wanted || (layer.propagate_down[i] && walk_.blob_wants_gradient[layer.bottoms[i]]);
      }
      for (const int blob : layer.tops) walk_.blob_wants_gradient[blob] = wanted;
    }
  }

  std::vector<float> seed_weights() const {
    std::vector<float> weights;
    for (const Blob& blob : net_.blobs()) weights.push_back(blob.loss_weight);
    const bool has_loss = std::any_of(weights.begin(), weights.end(), [](float weight) { return weight != 0; });
    if (!has_loss && walk_.options.gradients == Gradients::kTiming) {
      for (const NetOutput& output : net_.outputs()) weights[output.blob] = 1;
    }
    return weights;
  }

  Value seed(int blob, float weight) {
    const Value top = trace().blobs[blob], scale = walk_.options.loss_scale;
    const Value number = scale ? scaled(reshape(scale, {}), weight) : builder_.constant(weight);
    return top.shape().rank() == 0 ? number : builder_.conform(broadcast(number, top.shape()), top);
  }

  void backward_layer(Frame& frame) {
    BackwardPass pass(walk_, frame);
    if (const auto* carrying = dynamic_cast<const CarryingLayer*>(frame.layer->layer.get())) {
      carrying->backward_from_carry(pass, frame.carry);
    } else {
      frame.layer->layer->backward(pass);
    }
  }

  const Net& net_;
  Builder& builder_;
  const FeedSpecs& specs_;
  Interventions interventions_;
  Walk walk_;
  std::vector<Frame> frames_;
};

}  // namespace

Trace Net::trace(Builder& builder, const FeedSpecs& specs, const TraceOptions& options) const {
  return trace_with({}, *this, builder, specs, options);
}

Trace trace_with(const Interventions& interventions, const Net& net, Builder& builder, const FeedSpecs& specs,
                 const TraceOptions& options) {
  Tracer tracer(net, builder, specs, options, interventions);
  tracer.forward(static_cast<int>(net.layers().size()));
  if (options.gradients != Gradients::kNone) tracer.backward();
  builder.set_origin(-1, options.gradients == Gradients::kNone ? Stage::kForward : Stage::kBackward);
  return std::move(tracer.trace());
}

Value Net::trace_selector(Builder& builder, const FeedSpecs& specs, int feeder) const {
  const TraceOptions options{.side_effects = false};
  const int layer = feeders_.at(feeder).layer;
  Tracer tracer(*this, builder, specs, options);
  tracer.forward(layer);
  return tracer.trace().blobs[layers_[layer].bottoms.back()];
}

}  // namespace cortado
