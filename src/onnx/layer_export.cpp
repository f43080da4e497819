#include "onnx/layer_export.h"

#include <algorithm>
#include <cmath>

namespace cortado::onnx {
namespace {

UserError unknown_dependence() {
  return UserError(
             "its shapes or numbers follow the batch size, or another free axis, in a way that cannot be exported")
      .hint("a size may be a * n + b, and a number that or its reciprocal; mean() divides by any size");
}

}  // namespace

Tensor LayerExport::param(int i, const Shape& shape) const {
  return graph().floats(std::move(blobs_.at(i).data), shape, fmt::format("blob{}", i));
}

Tensor LayerExport::per_channel(std::vector<float> values) const {
  Shape shape{std::ssize(values)};
  while (shape.rank() < bottom_shape().rank() - 1) shape = shape.append(1);
  return graph().floats(std::move(values), shape);
}

Tensor LayerExport::find_size(const Dim& dim) const {
  if (!dim.is_free()) return graph().ints({dim.size()});
  for (int i = 0; i < num_bottoms(); ++i) {
    const Dims& dims = bottom_dims(i);
    const int64_t axis = std::find(dims.begin(), dims.end(), dim) - dims.begin();
    if (bottom(i) && axis < std::ssize(dims)) return slice(op("Shape", {bottom(i)}), 0, axis, axis + 1);
  }
  return {};
}

std::optional<LayerExport::Line> LayerExport::find_line(const Dim::Samples<double>& values) const {
  constexpr double kRounding = 1e-6;
  for (int i = 0; i < num_bottoms(); ++i) {
    for (const Dim& axis : bottom(i) ? bottom_dims(i) : Dims()) {
      const auto size = [&](size_t sample) { return static_cast<double>(axis.sizes()[sample]); };
      for (size_t free_axis = 0; free_axis < Dim::kFreeAxes; ++free_axis) {
        const size_t first = Dim::first_sample_of(free_axis);
        if (size(first) == size(0) || size(first + 1) == size(first)) continue;
        Line line{.axis = axis, .rise = values[first] - values[0], .run = size(first) - size(0)};
        line.offset = values[0] * line.run - size(0) * line.rise;
        bool fits = true;
        for (size_t sample = 0; sample < values.size(); ++sample) {
          const double on_line = (size(sample) * line.rise + line.offset) / line.run;
          fits = fits && std::abs(on_line - values[sample]) <= kRounding * std::abs(values[sample]);
        }
        if (fits) return line;
      }
    }
  }
  return std::nullopt;
}

Tensor LayerExport::size_of(const Dim& dim) const {
  if (Tensor size = find_size(dim)) return size;
  Dim::Samples<double> sizes{};
  std::transform(dim.sizes().begin(), dim.sizes().end(), sizes.begin(),
                 [](int64_t size) { return static_cast<double>(size); });
  const std::optional<Line> line = find_line(sizes);
  if (!line) throw unknown_dependence();
  const auto whole = [&](double number) { return graph().ints({std::llround(number)}); };
  const Tensor risen = op("Mul", {find_size(line->axis), whole(line->rise)});
  return op("Div", {op("Add", {risen, whole(line->offset)}), whole(line->run)});
}

Tensor LayerExport::number_of(const Dim::Samples<double>& values) const {
  const auto is_first = [&](double value) {
    return value == values[0] || (std::isnan(value) && std::isnan(values[0]));
  };
  if (std::all_of(values.begin(), values.end(), is_first)) return graph().number(values[0]);
  const auto follow = [&](const Line& line) {
    const Tensor size = op("Squeeze", {cast(find_size(line.axis), Type::kFloat)});
    return size * (line.rise / line.run) + line.offset / line.run;
  };
  if (const std::optional<Line> line = find_line(values)) return follow(*line);
  Dim::Samples<double> reciprocals{};
  std::transform(values.begin(), values.end(), reciprocals.begin(), [](double value) { return 1 / value; });
  if (const std::optional<Line> line = find_line(reciprocals)) return op("Reciprocal", {follow(*line)});
  throw unknown_dependence();
}

Tensor LayerExport::shape_of(const Dims& dims) const {
  if (!product(dims).is_free()) {
    Ints sizes;
    for (const Dim& dim : dims) sizes.push_back(dim.size());
    return graph().ints(sizes);
  }
  std::vector<Tensor> sizes;
  for (const Dim& dim : dims) sizes.push_back(size_of(dim));
  return concat(sizes, 0);
}

// ONNX's Reshape copies an axis for a 0 and infers one for a -1. Sizes are computed only where that is not enough.
Tensor LayerExport::reshape(const Tensor& x, const Dims& from, const Dims& to) const {
  if (from == to) return x;
  const auto is_free = [](const Dim& dim) { return dim.is_free(); };
  const bool may_copy = std::count_if(to.begin(), to.end(), is_free) > 1;
  Ints sizes;
  for (size_t i = 0; i < to.size(); ++i) {
    sizes.push_back(!to[i].is_free() ? to[i].size() : may_copy && i < from.size() && from[i] == to[i] ? 0 : -1);
  }
  if (std::count(sizes.begin(), sizes.end(), -1) <= 1) return op("Reshape", {x, graph().ints(sizes)});

  std::vector<Tensor> computed;
  bool inferred = false;
  for (const Dim& dim : to) {
    const Tensor size = inferred ? size_of(dim) : find_size(dim);
    inferred = inferred || !size;
    computed.push_back(size ? size : graph().ints({-1}));
  }
  return op("Reshape", {x, concat(computed, 0)});
}

}  // namespace cortado::onnx
