// The layers that follow an operator of ONNX. Each becomes that operator, or the pattern that runtimes know it by.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

void gelu(const LayerExport& e) {
  if (e.options().gelu_param().approximation() == caffe::GELUParameter::TANH) return export_from_tape(e);
  const Tensor& x = e.bottom();
  e.set_top(x * (op("Erf", {x / e.graph().number(std::numbers::sqrt2)}) + 1.0) * 0.5);
}

Tensor hard_sigmoid(const Tensor& x, const caffe::HardSigmoidParameter& p) {
  return op("HardSigmoid", {x}, {{"alpha", p.alpha()}, {"beta", p.beta()}});
}

void layer_norm(const LayerExport& e) {
  const caffe::LayerNormParameter& p = e.options().layer_norm_param();
  const int64_t rank = e.bottom_shape().rank(), begin = e.axis(p.axis());
  const int64_t end = p.num_axes() == -1 ? rank : begin + p.num_axes();
  const Ints axes = range(begin - rank, end - rank);
  const Tensor centred = e.bottom() - reduce("ReduceMean", e.bottom(), axes);
  const Tensor variance = reduce("ReduceMean", op("Pow", {centred, e.graph().number(2)}), axes);
  Tensor y = centred / op("Sqrt", {variance + p.eps()});
  const auto blob = [&](int i) { return e.param(i, e.blobs()[i].shape.append(Shape(Ints(rank - end, 1)))); };
  if (p.scale_term()) y = y * blob(0);
  e.set_top(p.bias_term() ? y + blob(p.scale_term() ? 1 : 0) : y);
}

void instance_norm(const LayerExport& e) {
  const caffe::InstanceNormParameter& p = e.options().instance_norm_param();
  const int64_t channels = e.bottom_shape()[1];
  const auto all = [&](float number) { return e.graph().floats(std::vector<float>(channels, number), {channels}); };
  const Tensor scale = p.scale_term() ? e.param(0) : all(1),
               bias = p.bias_term() ? e.param(p.scale_term() ? 1 : 0) : all(0);
  e.set_top(op("InstanceNormalization", {e.bottom(), scale, bias}, {{"epsilon", p.eps()}}));
}

void matmul(const LayerExport& e) {
  const auto operand = [&](int i, bool transposed) {
    if (!transposed) return e.bottom(i);
    Ints order = range(0, e.bottom_shape(i).rank());
    std::swap(order[order.size() - 2], order.back());
    return transpose(e.bottom(i), order);
  };
  const caffe::MatMulParameter& p = e.options().matmul_param();
  e.set_top(op("MatMul", {operand(0, p.transpose_a()), operand(1, p.transpose_b())}));
}

void attention(const LayerExport& e) {
  const caffe::AttentionParameter& p = e.options().attention_param();
  GraphBuilder& g = e.graph();
  const bool is_packed = e.num_bottoms() < 3, has_heads = e.bottom_shape().rank() == 4;
  const int64_t heads = has_heads ? e.bottom_shape()[1] : p.heads();
  const int64_t size = e.bottom_shape()[-1] / (has_heads ? 1 : is_packed ? 3 * heads : heads);
  const auto by_head = [&](int i) {
    if (has_heads) return e.bottom(i);
    const Tensor x = is_packed ? slice(e.bottom(), 2, i * heads * size, (i + 1) * heads * size) : e.bottom(i);
    return transpose(op("Reshape", {x, g.ints({0, 0, heads, -1})}), {0, 2, 1, 3});
  };
  const double scale = p.has_scale() ? p.scale() : 1 / std::sqrt(static_cast<double>(size));
  Tensor scores = op("MatMul", {by_head(0), transpose(by_head(1), {0, 1, 3, 2})}) * scale;
  const bool has_bias = e.num_bottoms() % 2 == 0;
  if (has_bias) scores = scores + e.bottom(e.num_bottoms() - 1);
  if (p.causal()) {
    const auto places = [&](int bottom) {
      const Tensor count = op("Squeeze", {e.size_of(e.bottom_dims(bottom)[has_heads ? 2 : 1])});
      return op("Range", {g.ints({0}, {}), count, g.ints({1}, {})});
    };
    scores = op("Where", {op("LessOrEqual", {places(is_packed ? 0 : 1), unsqueeze(places(0), {1})}), scores,
                          g.number(-HUGE_VAL)});
  }
  Tensor shares = op("Softmax", {scores}, {{"axis", int64_t{-1}}});
  if (has_bias) {
    shares = op("Where", {op("Equal", {reduce("ReduceMax", scores, {-1}), g.number(-HUGE_VAL)}), g.number(0), shares});
  }
  const Tensor y = op("MatMul", {shares, by_head(2)});
  e.set_top(has_heads ? y : op("Reshape", {transpose(y, {0, 2, 1, 3}), g.ints({0, 0, e.top_shape()[2]})}));
}

// For each axis of the bottom, from a field that starts at `first` and may be given once for all.
template <typename Number, typename Field>
std::vector<Number> for_each_axis(const LayerExport& e, int64_t first, const Field& field, Number elsewhere) {
  std::vector<Number> all(e.bottom_shape().rank(), elsewhere);
  for (int i = 0; !field.empty() && first + i < std::ssize(all); ++i) all[first + i] = field[field.size() == 1 ? 0 : i];
  return all;
}

void pad(const LayerExport& e) {
  using Options = caffe::PadParameter;
  const Options& p = e.options().pad_param();
  Ints pads = for_each_axis(e, e.axis(p.axis()), p.before(), int64_t{0});
  for (const int64_t after : for_each_axis(e, e.axis(p.axis()), p.after(), int64_t{0})) pads.push_back(after);
  if (p.mode() == Options::CONSTANT)
    return e.set_top(op("Pad", {e.bottom(), e.graph().ints(pads), e.graph().number(p.value())}));
  // Runtimes disagree on cropping before these modes, and reflect only once.
  bool is_plain = p.mode() != Options::WRAP;
  const int rank = e.bottom_shape().rank();
  for (int i = 0; i < 2 * rank; ++i) is_plain = is_plain && pads[i] >= 0 && pads[i] < e.bottom_shape()[i % rank];
  if (!is_plain) return export_from_tape(e);
  e.set_top(op("Pad", {e.bottom(), e.graph().ints(pads)}, {{"mode", p.mode() == Options::EDGE ? "edge" : "reflect"}}));
}

std::string in_lower_case(std::string name) {
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  return name;
}

void resize(const LayerExport& e) {
  using Options = caffe::ResizeLayerParameter;
  const Options& p = e.options().resize_param();
  // Runtimes resize only the planes of images and volumes, and leave alone one whose size stays.
  const int rank = e.bottom_shape().rank();
  if (rank < 4 || rank > 5 || e.axis(p.axis()) < 2 || e.top_shape() == e.bottom_shape()) return export_from_tape(e);
  const Attributes attributes = {
      {"mode", in_lower_case(Options::Mode_Name(p.mode()))},
      {"coordinate_transformation_mode", in_lower_case(Options::Coordinates_Name(p.coordinates()))},
      {"nearest_mode", in_lower_case(Options::Rounding_Name(p.rounding()))}};
  if (p.scale().empty()) return e.set_top(op("Resize", {e.bottom(), {}, {}, e.shape_of(e.top_dims())}, attributes));
  const Tensor scales = e.graph().floats(for_each_axis(e, e.axis(p.axis()), p.scale(), 1.F), {rank});
  e.set_top(op("Resize", {e.bottom(), {}, scales}, attributes));
}

void reduce_axes(const LayerExport& e) {
  const caffe::ReduceParameter& p = e.options().reduce_param();
  constexpr const char* kOperators[] = {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"};
  Ints axes = p.axis().empty() ? range(0, e.bottom_shape().rank()) : Ints();
  for (const int axis : p.axis()) axes.push_back(e.axis(axis));
  e.set_top(reduce(kOperators[p.operation()], e.bottom(), axes, p.keep_dims()));
}

void strided_slice(const LayerExport& e) {
  const caffe::StridedSliceParameter& p = e.options().strided_slice_param();
  Ints begins, ends, axes, steps;
  for (int i = 0; i < p.axis_size(); ++i) {
    // ONNX Runtime takes the largest integer for "to the end", whatever the step's sign.
    const auto bounded = [](int64_t number) { return std::clamp<int64_t>(number, INT32_MIN, INT32_MAX - 1); };
    const int64_t step = p.step().empty() ? 1 : bounded(p.step(i));
    begins.push_back(!p.begin().empty() ? bounded(p.begin(i)) : step > 0 ? 0 : -1);
    ends.push_back(!p.end().empty() ? bounded(p.end(i)) : step > 0 ? INT32_MAX : INT32_MIN);
    axes.push_back(e.axis(p.axis(i)));
    steps.push_back(step);
  }
  GraphBuilder& g = e.graph();
  e.set_top(op("Slice", {e.bottom(), g.ints(begins), g.ints(ends), g.ints(axes), g.ints(steps)}));
}

void gather_slices(const LayerExport& e) {
  const caffe::GatherParameter& p = e.options().gather_param();
  const int axis = e.bottom_shape().canonical_axis(p.axis());
  if (e.num_bottoms() == 2) return e.set_top(gather(e.bottom(), axis, cast(e.bottom(1), Type::kInt64)));
  const Shape shape = e.top_shape().sub(axis, axis + e.top_shape().rank() - e.bottom_shape().rank() + 1);
  e.set_top(gather(e.bottom(), axis, e.graph().ints({p.index().begin(), p.index().end()}, shape)));
}

void same_name(const LayerExport& e) { e.set_top(op(e.layer().type, {e.bottom()})); }

}  // namespace

Exporters operator_exporters() {
  using E = const LayerExport&;
  return {
      {"Attention", attention},
      {"Ceil", same_name},
      {"Erf", same_name},
      {"Gather", gather_slices},
      {"GELU", gelu},
      {"HardSigmoid", [](E e) { e.set_top(hard_sigmoid(e.bottom(), e.options().hard_sigmoid_param())); }},
      {"HardSwish", [](E e) { e.set_top(e.bottom() * hard_sigmoid(e.bottom(), {})); }},
      {"InstanceNorm", instance_norm},
      {"LayerNorm", layer_norm},
      {"LogSoftmax",
       [](E e) {
         e.set_top(op("LogSoftmax", {e.bottom()}, {{"axis", e.axis(e.options().softmax_param().axis())}}));
       }},
      {"MatMul", matmul},
      {"Pad", pad},
      {"Reciprocal", same_name},
      {"Reduce", reduce_axes},
      {"Resize", resize},
      {"Round", same_name},
      {"StridedSlice", strided_slice},
  };
}

}  // namespace cortado::onnx
