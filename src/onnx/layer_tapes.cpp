#include "onnx/layer_tapes.h"

#include <algorithm>

#include "net/layer_shapes.h"

namespace cortado::onnx {
namespace {

// Whether two calls are the same but for their sizes, their numbers and the bounds of a slice.
bool is_alike(const Call& a, const Call& b) {
  if (a.kind != b.kind || a.options != b.options || a.operands.size() != b.operands.size()) return false;
  if (a.results[0].shape().rank() != b.results[0].shape().rank()) return false;
  if (a.kind == Call::kSlice) return a.integers[0] == b.integers[0] && a.integers[3] == b.integers[3];
  return a.integers == b.integers;
}

}  // namespace

// A pass over tensors that only have shapes, in a Program that is thrown away.
class LayerTapes::Run final : private Pass {
 public:
  Run(const NetLayer& layer, std::vector<Shape> bottoms)
      : layer_(layer), shapes_(layer, std::move(bottoms), {}), forward_(*layer.layer, *this) {}

  const TapedForward& forward() const { return forward_; }

 private:
  bool training() const override { return layer_.training; }
  int num_bottoms() const override { return shapes_.num_bottoms(); }
  int num_tops() const override { return shapes_.num_tops(); }
  const Shape& top_shape(int i) const override { return shapes_.top(i); }
  Value bottom(int i) const override { return any(shapes_.bottom(i)); }
  Value param(int i) const override { return any(shapes_.params().at(i).shape); }
  Value constant(float /*number*/, const Shape& shape) const override { return any(shape); }
  Value uniform(const Shape& shape, int /*draw*/) const override { return any(shape); }
  Value gaussian(const Shape& shape, int /*draw*/) const override { return any(shape); }
  Value any(const Shape& shape) const { return builder_.input(shape.to_string(), {shape}); }

  const NetLayer& layer_;
  LayerShapes shapes_;
  mutable Builder builder_{"export", Target{.optimize = false}};
  TapedForward forward_;
};

LayerTapes::LayerTapes(const LayerExport& e) {
  Dim::Samples<std::vector<Shape>> bottoms;
  for (size_t sample = 0; sample < Dim::kSamples; ++sample) {
    for (int i = 0; i < e.num_bottoms(); ++i) {
      Shape& shape = bottoms[sample].emplace_back();
      for (const Dim& dim : e.bottom_dims(i)) shape = shape.append(dim.sizes()[sample]);
    }
    const size_t same = std::find(bottoms.begin(), bottoms.end(), bottoms[sample]) - bottoms.begin();
    runs_[sample] = same < sample ? runs_[same] : std::make_shared<const Run>(e.layer(), bottoms[sample]);
    match(sample);
  }
}

LayerTapes::~LayerTapes() = default;

const TapedForward& LayerTapes::forward(size_t sample) const { return runs_[sample]->forward(); }

// From the tops back, so that calls which only serve checks or statistics are free to differ.
void LayerTapes::match(size_t sample) {
  const Tape &own = at_set_up().tape(), &other = forward(sample).tape();
  std::vector<int>& matches = matches_[sample];
  matches.assign(own.calls().size(), -1);
  const auto expect = [](bool holds) {
    if (holds) return;
    throw UserError("its forward pass makes other calls for another batch size, so it has no ONNX form with a free one")
        .hint("say it in calls over the whole batch, without a loop, a branch or a table that follows its size");
  };
  const auto pair_up = [&](Value a, Value b) {
    expect(static_cast<bool>(a) == static_cast<bool>(b));
    if (!a) return;
    const Tape::Place here = own.place_of(a), there = other.place_of(b);
    expect(here.result == there.result && (matches[here.call] < 0 || matches[here.call] == there.call));
    matches[here.call] = there.call;
  };
  for (size_t i = 0; i < at_set_up().tops().size(); ++i) pair_up(at_set_up().tops()[i], forward(sample).tops()[i]);
  for (size_t index = matches.size(); index-- > 0;) {
    if (matches[index] < 0) continue;
    const Call &a = own.calls()[index], &b = other.calls()[matches[index]];
    expect(is_alike(a, b));
    for (size_t i = 0; i < a.operands.size(); ++i) pair_up(a.operands[i].value, b.operands[i].value);
  }
}

Dims LayerTapes::result_dims(int call) const {
  Dims dims;
  for (int axis = 0; axis < call_in(0, call).results[0].shape().rank(); ++axis) {
    Dim::Samples<int64_t> sizes{};
    for (size_t sample = 0; sample < sizes.size(); ++sample)
      sizes[sample] = call_in(sample, call).results[0].shape()[axis];
    dims.emplace_back(sizes);
  }
  return dims;
}

Dim LayerTapes::integer(int call, size_t i) const {
  Dim::Samples<int64_t> integers{};
  for (size_t sample = 0; sample < integers.size(); ++sample) integers[sample] = call_in(sample, call).integers[i];
  return Dim(integers);
}

Dim::Samples<double> LayerTapes::number(int call, size_t operand) const {
  Dim::Samples<double> numbers{};
  for (size_t sample = 0; sample < numbers.size(); ++sample)
    numbers[sample] = call_in(sample, call).operands[operand].number;
  return numbers;
}

}  // namespace cortado::onnx
