#include "net/walk.h"

#include <algorithm>

#include "layers/builtin.h"
#include "layers/helpers.h"
#include "net/graph_wiring.h"
#include "net/hosted_layer.h"

namespace cortado {
namespace {

using Gradients = TraceOptions::Gradients;
using EarlierState = TraceOptions::EarlierState;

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

}  // namespace

std::string Walk::output_name(const char* kind, size_t number) const {
  return fmt::format("{}/{}{}{}", net.options().name, specs.tail_of ? fmt::format("tail{}/", begin) : "", kind, number);
}

Value Walk::random_key(int layer) {
  if (options.random_keys) return slice(options.random_keys, 0, 2 * int64_t{layer}, 2 * int64_t{layer} + 2);
  return builder.input(Net::kRandomKeyInput, {Shape{2}});
}

Value Walk::read_param(int param) {
  Value& current = current_params[param];
  if (current) return current;
  const Parameter& blob = net.params()[param];
  const bool has_earlier_value = options.earlier_state != EarlierState::kIgnore && net.changes_param(param);
  current = trace.params[param] = has_earlier_value ? read_changing_state(blob.key, blob.shape, StateRole::kWeights)
                                                    : builder.state(blob.key, blob.shape, StateRole::kWeights);
  return current;
}

void Walk::store_param(int param, Value value) {
  current_params[param] = value;
  if (options.side_effects) builder.store(net.params()[param].key, value, StateRole::kWeights);
}

Value Walk::read_changing_state(const std::string& key, const Shape& shape, StateRole role) {
  const std::string copy = fmt::format("earlier/{}/{}", net.options().name, key);
  if (options.earlier_state == EarlierState::kRead) return builder.state(copy, shape, StateRole::kOther);
  const Value value = builder.state(key, shape, role);
  if (options.earlier_state == EarlierState::kSave) builder.store(copy, value, StateRole::kOther);
  return value;
}

std::vector<Value> Walk::read_feeds(const NetLayer& layer) {
  std::vector<Value> values;
  const int index = feeder_read_by(layer, net.layers());
  if (index < 0) return values;
  const Feeder& feeder = net.feeders()[index];
  for (const TensorSpec& spec : specs[index]) {
    const std::string& name = feeder.names.at(values.size());
    const bool is_constant = feeder.kind == Feeder::Kind::kConstant;
    CORTADO_ASSERT(!is_constant || !spec.channels_last);
    values.push_back(is_constant ? builder.state(name, spec.shape, StateRole::kOther, spec.dtype)
                                 : builder.input(name, spec));
  }
  return values;
}

// A blob wants a gradient if a path that is not cut leads to it from a parameter that wants one.
void Walk::find_wanted_gradients() {
  const bool all = options.gradients == Gradients::kAll || net.force_backward();
  for (const Parameter& param : net.params()) {
    param_wants_gradient.push_back(!param.statistic && (all || param.lr_mult != 0));
  }
  blob_wants_gradient.resize(net.blobs().size());
  for (const NetLayer& layer : net.layers()) {
    bool wanted = all;
    for (int i = 0; i < std::ssize(layer.params); ++i) wanted = wanted || asks_for_gradient(*this, layer, i);
    for (int i = 0; i < std::ssize(layer.bottoms); ++i) wanted = wanted || gives_bottom_gradient(layer, i);
    for (const int blob : layer.tops) blob_wants_gradient[blob] = wanted;
  }

  for (const Blob& blob : net.blobs()) seed_weights.push_back(blob.loss_weight);
  const bool has_loss = std::ranges::any_of(seed_weights, [](float weight) { return weight != 0; });
  if (!has_loss && options.gradients == Gradients::kTiming) {
    for (const NetOutput& output : net.outputs()) seed_weights[output.blob] = 1;
  }
  for (size_t blob = 0; blob < seed_weights.size(); ++blob) {
    if (!blob_wants_gradient[blob] || options.unweighted.contains(static_cast<int>(blob))) seed_weights[blob] = 0;
  }
}

bool Walk::gives_bottom_gradient(const NetLayer& layer, int bottom) const {
  return layer.propagate_down.at(bottom) && blob_wants_gradient[layer.bottoms[bottom]] &&
         (!layer.hosted || layer.hosted->passes_gradient(bottom));
}

bool Walk::gives_param_gradient(const NetLayer& layer, int blob) const {
  // Whenever Caffe runs a recurrent layer backward, it computes the gradients of frozen blobs too.
  return asks_for_gradient(*this, layer, blob) || dynamic_cast<const CarryingLayer*>(layer.layer.get()) != nullptr;
}

void Walk::add_bottom_gradient(int layer, int bottom, Value gradient) {
  trace.bottom_gradients[{layer, bottom}].push_back(gradient);
  add_blob_gradient(net.layers()[layer].bottoms[bottom], gradient);
}

void Walk::add_blob_gradient(int blob, Value gradient) {
  Value& total = trace.blob_gradients[blob];
  total = builder.conform(accumulate(total, gradient), trace.blobs[blob]);
  builder.name_value(total, net.blobs()[blob].name);
}

void Walk::add_param_gradient(int param, Value gradient) {
  Value& total = trace.param_gradients[param];
  total = accumulate(total, gradient);
  builder.mark_gradient(total);
}

}  // namespace cortado
