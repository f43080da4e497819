// The walk that turns a Net's layers into the ops of a Program.

#include <algorithm>

#include "layers/builtin.h"
#include "layers/helpers.h"
#include "net/graph_wiring.h"
#include "net/layer_shapes.h"
#include "net/mixing.h"
#include "net/walk.h"

namespace cortado {
namespace {

class Tracer {
 public:
  Tracer(const Net& net, Builder& builder, const FeedSpecs& specs, const TraceOptions& options)
      : net_(net), builder_(builder), options_(options), tail_of_(specs.tail_of), walk_{net, builder, specs, options} {
    CORTADO_ASSERT(specs.size() == net.feeders().size() && options.first >= 0);
    trace().blobs.resize(net.blobs().size());
    trace().blob_gradients.resize(net.blobs().size());
    trace().param_gradients.resize(net.params().size());
    trace().params.resize(net.params().size());
    walk_.current_params.resize(net.params().size());
    for (const NetLayer& layer : net.layers()) walk_.first_origin = builder.add_layer(layer.name);
    const int layers = static_cast<int>(net.layers().size());
    walk_.first_origin -= layers - 1;

    walk_.begin = tail_of_ ? tail_of_->layer : options.first;
    walk_.end = std::min(options.last, layers - 1) + 1;
    walk_.cut = tail_of_ ? walk_.begin + 1 : walk_.begin;
    while (walk_.cut < walk_.end && !is_cut(net.layers()[walk_.cut])) ++walk_.cut;
    if (walk_.has_backward()) walk_.find_wanted_gradients();
  }

  Trace run() && {
    for (const auto& [blob, value] : options_.blobs) {
      if (net_.blobs()[blob].producer < options_.first) trace().blobs[blob] = value;
    }
    if (tail_of_) enter_tail(walk_, *tail_of_);
    forward();
    if (walk_.cut < walk_.end) in_layer(net_.layers()[walk_.cut], [&] { trace_call(walk_); });
    if (!trace().loss) trace().loss = builder_.constant(0);
    if (walk_.has_backward()) backward();
    if (tail_of_) leave_tail(walk_, *tail_of_);
    if (tail_of_ || trace().call) add_stand_ins(walk_);
    builder_.set_origin(-1, walk_.has_backward() ? Stage::kBackward : Stage::kForward);
    return std::move(trace());
  }

 private:
  Trace& trace() { return walk_.trace; }

  bool is_cut(const NetLayer& layer) const {
    return options_.calls_host && layer.feeder >= 0 && net_.feeders()[layer.feeder].kind == Feeder::Kind::kCall;
  }

  void forward() {
    for (int index = walk_.begin; index < walk_.cut; ++index) {
      Frame& frame = frames_.emplace_back(Frame{.layer = &net_.layers()[index], .index = index});
      walk_.set_origin(index, Stage::kForward);
      in_layer(*frame.layer, [&] { forward_layer(frame); });
    }
  }

  void forward_layer(Frame& frame) {
    const NetLayer& layer = *frame.layer;
    const LayerShapes shapes = infer(layer);
    for (int i = 0; i < shapes.num_tops(); ++i) frame.top_shapes.push_back(shapes.top(i));
    read_params(frame, shapes);
    if (const Mixing* mixing = net_.mixing()) {
      mixing->forward(walk_, frame, shapes.carries());
    } else {
      trace_forward(walk_, frame, shapes.carries());
    }
    if (dynamic_cast<const Sink*>(layer.layer.get()) != nullptr && options_.side_effects) add_sink(frame);

    for (size_t i = 0; i < layer.tops.size(); ++i) {
      Value& top = trace().blobs[layer.tops[i]];
      if (!top) throw UserError("its forward pass gives no value for top {}", i);
      if (const Value given = given_for(layer.tops[i], options_.blobs, "")) top = given;
      const float weight = net_.blobs()[layer.tops[i]].loss_weight;
      if (weight == 0 || top.shape().count() == 0) continue;
      trace().loss = accumulate(trace().loss, scaled(top.shape().rank() == 0 ? exact(top) : sum(top), weight));
    }
  }

  // Null if the caller gave none.
  Value given_for(int blob, const std::map<int, Value>& given, const char* what) {
    const auto found = given.find(blob);
    if (found == given.end()) return {};
    const Value own = trace().blobs[blob];
    const Shape& shape = found->second.shape();
    if (const int axis = net_.blobs()[blob].padded_axis; axis >= 0 && shape.rank() == own.shape().rank()) {
      if (shape == own.shape().with(axis, shape[axis])) return found->second;
    }
    if (shape != own.shape()) {
      throw UserError("{}'{}' is given as {}, but is {} in this pass", what, net_.blobs()[blob].name, shape.to_string(),
                      own.shape().to_string());
    }
    return builder_.conform(found->second, own);
  }

  LayerShapes infer(const NetLayer& layer) {
    std::vector<Shape> bottoms(layer.bottoms.size());
    for (size_t i = 0; i < bottoms.size(); ++i) bottoms[i] = trace().blobs[layer.bottoms[i]].shape();
    const int feeder = feeder_read_by(layer, net_.layers());
    return {layer, std::move(bottoms), feeder < 0 ? std::vector<TensorSpec>() : walk_.specs[feeder]};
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
      frame.params.push_back(reshape(walk_.read_param(uses[i].param), uses[i].shape));
    }
  }

  void add_sink(const Frame& frame) {
    SinkCall call{.layer = frame.index};
    const NetLayer& layer = *frame.layer;
    const bool takes_top = dynamic_cast<const SinkLayer*>(layer.layer.get()) == nullptr;
    for (const int blob : takes_top ? std::vector{layer.tops.at(0)} : layer.bottoms) {
      call.outputs.push_back(
          fmt::format("{}.{}", walk_.output_name("sink", trace().sinks.size()), call.outputs.size()));
      call.shapes.push_back(trace().blobs[blob].shape());
      builder_.output(call.outputs.back(), trace().blobs[blob]);
    }
    for (size_t i = 0; takes_top && i < layer.bottoms.size(); ++i) {
      call.shapes.push_back(trace().blobs[layer.bottoms[i]].shape());
    }
    trace().sinks.push_back(std::move(call));
  }

  void backward() {
    std::map<int, Value> withheld;  // from the layers whose tops are detached
    for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
      walk_.set_origin(frame->index, Stage::kBackward);
      bool reaches_loss = false;
      for (const int blob : frame->layer->tops) {
        Value& gradient = trace().blob_gradients[blob];
        if (walk_.seed_weights[blob] != 0) gradient = accumulate(gradient, seed(blob));
        add_given_gradient(blob);
        if (options_.detached.contains(blob)) std::swap(withheld[blob], gradient);
        reaches_loss = reaches_loss || gradient;
      }
      if (reaches_loss) in_layer(*frame->layer, [&] { backward_layer(*frame); });
      if (tail_of_) return_param_gradients(walk_, *tail_of_, frame->index);
    }
    for (const auto& entry : withheld) trace().blob_gradients[entry.first] = entry.second;
    for (const auto& entry : options_.blob_gradients) {
      if (!tail_of_ && net_.blobs()[entry.first].producer < options_.first) add_given_gradient(entry.first);
    }
  }

  void backward_layer(Frame& frame) {
    if (const Mixing* mixing = net_.mixing()) return mixing->backward(walk_, frame);
    trace_backward(walk_, frame);
  }

  void add_given_gradient(int blob) {
    const Value given = given_for(blob, options_.blob_gradients, "the gradient of ");
    if (given) trace().blob_gradients[blob] = accumulate(trace().blob_gradients[blob], given);
  }

  Value seed(int blob) {
    const Value top = trace().blobs[blob], scale = options_.loss_scale;
    const float weight = walk_.seed_weights[blob];
    const Value number = scale ? scaled(reshape(scale, {}), weight) : builder_.constant(weight);
    return top.shape().rank() == 0 ? number : builder_.conform(broadcast(number, top.shape()), top);
  }

  const Net& net_;
  Builder& builder_;
  const TraceOptions& options_;
  std::shared_ptr<const HostCall> tail_of_;
  Walk walk_;
  std::vector<Frame> frames_;
};

}  // namespace

Trace Net::trace(Builder& builder, const FeedSpecs& specs, const TraceOptions& options) const {
  return Tracer(*this, builder, specs, options).run();
}

// A layer does not declare which of its blobs it changes, so one trace at the shapes of set-up finds out.
bool Net::changes_param(int param) const {
  if (!changed_params_) {
    Builder builder("survey", Target{});
    changed_params_ = trace(builder, feed_specs(), {.side_effects = false, .calls_host = false}).changed_params;
  }
  return changed_params_->contains(param);
}

}  // namespace cortado
