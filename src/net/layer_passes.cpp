// The Forward and the Backward that a layer is given.

#include "layers/builtin.h"
#include "layers/idle_rows.h"
#include "layers/row_lists.h"
#include "layers/scaled_pass.h"
#include "net/empty_blobs.h"
#include "net/hosted_layer.h"
#include "net/layer_shapes.h"
#include "net/walk.h"

namespace cortado {
namespace {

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
  int64_t images_of_list(int i) const override {
    const NetLayer& maker = walk_.net.layers()[walk_.net.blobs()[layer_.bottoms.at(i)].producer];
    if (dynamic_cast<const ListMaker*>(maker.layer.get()) == nullptr || maker.bottoms.empty()) return 0;
    const Value first = walk_.trace.blobs[maker.bottoms[0]];
    return first ? first.shape()[0] : 0;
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
  Value key() const { return walk_.random_key(frame_.index); }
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
    walk_.store_param(index, fitted(value, walk_.net.params()[index].shape, "blob", i));
    walk_.trace.changed_params.insert(index);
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
    const std::string name = walk_.output_name("check", walk_.trace.checks.size());
    const Value verdict = max(where(holds, Check::kPassed, shown));
    walk_.builder.output(name, verdict);
    walk_.trace.checks.push_back({name, frame_.index, message, only_warns});
    return verdict;
  }
};

class BackwardPass final : public LayerPass<Backward>, public ScaledPass {
 public:
  using LayerPass::LayerPass;

  Value loss_scale() const override { return walk_.options.loss_scale; }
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
  bool wants_bottom_grad(int i) const override { return walk_.gives_bottom_gradient(layer_, i); }
  bool wants_param_grad(int i) const override { return walk_.gives_param_gradient(layer_, i); }
  void add_bottom_grad(int i, Value gradient) override {
    if (!walk_.gives_bottom_gradient(layer_, i)) return;
    walk_.add_bottom_gradient(frame_.index, i, fitted(gradient, bottom(i).shape(), "the gradient of bottom", i));
  }
  void add_param_grad(int i, Value gradient) override {
    if (!walk_.gives_param_gradient(layer_, i)) return;
    const int index = layer_.params[i].param;
    walk_.add_param_gradient(index, fitted(gradient, walk_.net.params()[index].shape, "the gradient of blob", i));
  }
};

void forward_with_carry(Walk& walk, const CarryingLayer& layer, Forward& pass, Frame& frame,
                        const std::vector<Shape>& shapes) {
  std::vector<std::string> keys;
  for (size_t i = 0; i < shapes.size(); ++i) {
    // Another number of streams cannot continue those of the set-up shape, so it has a carry of its own.
    const Carry& carry = walk.net.carries()[frame.layer->carries.at(i)];
    keys.push_back(shapes[i] == carry.shape ? carry.key : carry.key + "/" + shapes[i].to_string());
    frame.carry.push_back(walk.read_changing_state(keys[i], shapes[i], StateRole::kOther));
  }
  const std::vector<Value> next = layer.forward_from_carry(pass, frame.carry);
  for (size_t i = 0; i < keys.size() && walk.options.side_effects; ++i) {
    walk.builder.store(keys[i], next.at(i), StateRole::kOther);
  }
}

bool is_left_out(const Walk& walk, const Frame& frame) {
  std::vector<Shape> bottoms;
  bottoms.reserve(frame.layer->bottoms.size());
  for (const int blob : frame.layer->bottoms) bottoms.push_back(walk.trace.blobs[blob].shape());
  return has_nothing_to_do(*frame.layer, bottoms, frame.top_shapes);
}

void forward_on_device(Walk& walk, Forward& pass, Frame& frame, const std::vector<Shape>& carry_shapes) {
  const NetLayer& layer = *frame.layer;
  if (is_left_out(walk, frame)) {
    for (int i = 0; i < pass.num_tops(); ++i) pass.set_top(i, pass.constant(0, pass.top_shape(i)));
  } else if (const auto* fed = dynamic_cast<const FedLayer*>(layer.layer.get())) {
    fed->forward_from_feeds(pass, walk.read_feeds(layer));
  } else if (const auto* carrying = dynamic_cast<const CarryingLayer*>(layer.layer.get())) {
    forward_with_carry(walk, *carrying, pass, frame, carry_shapes);
  } else {
    layer.layer->forward(pass);
  }
}

// The host works with true gradients, since a loss that it computes may ignore the diff of its top.
void output_top_gradients(Walk& walk, const NetLayer& layer) {
  const Value scale = walk.options.loss_scale;
  for (size_t i = 0; i < layer.tops.size(); ++i) {
    const Value gradient = walk.trace.blob_gradients[layer.tops[i]];
    if (!gradient) continue;
    walk.builder.output(top_gradient_output(walk.net.feeders()[layer.feeder], i),
                        scale ? exact(gradient) / reshape(scale, {}) : gradient);
  }
}

}  // namespace

void trace_forward(Walk& walk, Frame& frame, const std::vector<Shape>& carry_shapes) {
  const NetLayer& layer = *frame.layer;
  ForwardPass pass(walk, frame);
  if (!runs_on_host(layer)) return forward_on_device(walk, pass, frame, carry_shapes);
  const std::vector<Value> tops = walk.read_feeds(layer);
  for (int i = 0; i < std::ssize(tops); ++i) pass.set_top(i, tops[i]);
}

std::vector<Value> trace_untrimmed(Walk& walk, int index) {
  const NetLayer& layer = walk.net.layers()[index];
  CORTADO_ASSERT(layer.params.empty());
  std::vector<Shape> bottoms(layer.bottoms.size());
  for (size_t i = 0; i < bottoms.size(); ++i) bottoms[i] = walk.trace.blobs[layer.bottoms[i]].shape();
  const LayerShapes shapes(layer, std::move(bottoms), {});
  Frame frame{.layer = &layer, .index = index};
  for (int i = 0; i < shapes.num_tops(); ++i) frame.top_shapes.push_back(shapes.top(i));
  ForwardPass pass(walk, frame);
  forward_on_device(walk, pass, frame, shapes.carries());
  std::vector<Value> tops(layer.tops.size());
  for (size_t i = 0; i < tops.size(); ++i) tops[i] = walk.trace.blobs[layer.tops[i]];
  return tops;
}

void trace_backward(Walk& walk, Frame& frame) {
  const NetLayer& layer = *frame.layer;
  if (is_left_out(walk, frame)) return;
  BackwardPass pass(walk, frame);
  if (runs_on_host(layer)) {
    const HostCall* call = walk.specs.tail_of.get();
    if (call != nullptr && call->layer == frame.index && call->runs_backward) output_top_gradients(walk, layer);
  } else if (const auto* carrying = dynamic_cast<const CarryingLayer*>(layer.layer.get())) {
    carrying->backward_from_carry(pass, frame.carry);
  } else {
    layer.layer->backward(pass);
  }
}

}  // namespace cortado
