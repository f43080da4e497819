// Resize, and Upsample, which came before it.

#include <algorithm>
#include <cmath>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

using Resize = caffe::ResizeLayerParameter;

bool is_given(const Call& call, int i) { return call.has_input(i) && call.input(i).sample.count() > 0; }

Resize read_method(Call& call, bool is_old, bool is_nearest) {
  Resize p;
  p.set_mode(is_nearest ? Resize::NEAREST : Resize::LINEAR);
  if (is_old) {
    p.set_coordinates(Resize::ASYMMETRIC);
    if (is_nearest) p.set_rounding(Resize::FLOOR);
    return p;
  }
  const std::string coordinates = call.choice("coordinate_transformation_mode",
                                              {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"});
  if (coordinates == "pytorch_half_pixel") p.set_coordinates(Resize::PYTORCH_HALF_PIXEL);
  if (coordinates == "align_corners") p.set_coordinates(Resize::ALIGN_CORNERS);
  if (coordinates == "asymmetric") p.set_coordinates(Resize::ASYMMETRIC);
  const std::string rounding =
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (is_nearest && rounding == "round_prefer_ceil") p.set_rounding(Resize::ROUND_PREFER_CEIL);
  if (is_nearest && rounding == "floor") p.set_rounding(Resize::FLOOR);
  if (is_nearest && rounding == "ceil") p.set_rounding(Resize::CEIL);
  call.expect("antialias", 0);
  call.expect("exclude_outside", 0);
  call.choice("keep_aspect_ratio_policy", {"stretch"});
  // It belongs to a mode that is refused, as does the input roi.
  call.pass_over("extrapolation_value");
  return p;
}

std::vector<float> read_scales(Call& call, int i) {
  if (!call.has_input(i)) return call.required<std::vector<float>>("scales");
  return *call.folder().cast(call.constant(i, "scales"), ElementType::kFloat).floats;
}

int64_t scaled_size(int64_t size, float scale, const Resize& p) {
  const float exact = static_cast<float>(size) * scale;
  if (!(exact >= 1 && exact < static_cast<float>(Shape::kMaxCount))) {
    throw UserError("a scale of {} does not fit a size of {}", scale, size);
  }
  if (p.coordinates() == Resize::ALIGN_CORNERS && exact != std::floor(exact)) {
    throw UserError("runtimes disagree on align_corners with a scale, {}, that gives no whole size", scale)
        .hint("export the model with a size in place of the scale");
  }
  return static_cast<int64_t>(exact);
}

// Where element i of `to` lies among the `from` elements.
double source_of(int64_t i, int64_t from, int64_t to, double scale, Resize::Coordinates coordinates) {
  const auto at = static_cast<double>(i);
  if (coordinates == Resize::ASYMMETRIC) return at / scale;
  if (to == 1 && coordinates != Resize::HALF_PIXEL) return 0;
  if (coordinates == Resize::ALIGN_CORNERS) return at * static_cast<double>(from - 1) / static_cast<double>(to - 1);
  return (at + 0.5) / scale - 0.5;
}

// Keys' kernel.
double cubic_weight(double distance, double a) {
  const double d = std::abs(distance);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// The layer has no cubic mode, so that is a product with a fixed matrix. A `scale` of 0 follows from the sizes.
Term resized_cubically(Draft& draft, const Term& x, int axis, int64_t to, double scale, Resize::Coordinates coordinates,
                       double a) {
  keep_samples_apart(x, {axis});
  const int64_t from = x.sample[axis];
  if (checked_shape({from, to}).count() == 0) throw UserError("it resizes an empty axis");
  if (scale == 0) scale = static_cast<double>(to) / static_cast<double>(from);
  draft.folder().spend(from * to);
  std::vector<float> matrix(from * to);
  for (int64_t i = 0; i < to; ++i) {
    const double source = source_of(i, from, to, scale, coordinates);
    const auto below = static_cast<int64_t>(std::floor(source));
    for (int64_t tap = below - 1; tap <= below + 2; ++tap) {
      matrix[std::clamp<int64_t>(tap, 0, from - 1) * to + i] +=
          static_cast<float>(cubic_weight(source - static_cast<double>(tap), a));
    }
  }
  Axes swap = axes_between(0, x.rank());
  std::swap(swap[axis], swap.back());
  Term y = transposed(draft, x, swap);
  const int factors = draft.add_parameter(float_constant({from, to}, std::move(matrix)));
  draft.apply("MatMul", y, {y.rank() - 1}, y.sample.with(-1, to)).step.bottoms.push_back(factors);
  return transposed(draft, y, swap);
}

void resize(Call& call) {
  Term y = call.input(0);
  const Shape from = y.shape();
  const bool is_old = call.graph().opset < 11 || call.node().op == "Upsample", is_sized = is_given(call, 3);
  const std::string mode = call.choice("mode", {"nearest", "linear", "cubic"});
  const float cubic_a = call.number("cubic_coeff_a", -0.75F);
  Resize p = read_method(call, is_old, mode == "nearest");
  const auto named = call.find<Integers>("axes");
  const Axes axes = named ? checked_axes(*named, y.rank()) : axes_between(0, y.rank());
  const Integers sizes = is_sized ? call.integers_at(3, "sizes") : Integers();
  const std::vector<float> given = is_sized ? std::vector<float>() : read_scales(call, is_old ? 1 : 2);
  if (sizes.size() + given.size() != axes.size()) throw UserError("it needs a size or a scale for each axis");

  Integers dims = from.to_vector();
  std::vector<float> scales(y.rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!is_sized) scales[axes[i]] = given[i];
    if (is_sized || given[i] != 1) dims[axes[i]] = is_sized ? sizes[i] : scaled_size(from[axes[i]], given[i], p);
  }
  if (is_old && p.mode() == Resize::NEAREST && std::ranges::any_of(scales, [](float scale) { return scale < 1; })) {
    throw UserError("before opset 11, runtimes disagree on how it shrinks an image").hint("export with a later opset");
  }
  if (mode == "cubic") {
    for (int axis = 0; axis < y.rank(); ++axis) {
      if (dims[axis] == from[axis] && scales[axis] == 1) continue;
      y = resized_cubically(call.draft(), y, axis, dims[axis], is_sized ? 0 : scales[axis], p.coordinates(), cubic_a);
    }
    return call.set_output(y);
  }
  int first = 0;
  while (first < y.rank() && dims[first] == from[first] && scales[first] == 1) ++first;
  // An image keeps its layer, since another input may need it.
  if (y.rank() == 4) first = std::min(first, 2);
  if (first == y.rank()) return call.set_output(y);

  const Shape sample = y.sample.sub(0, first).append(checked_shape(dims).sub(first, y.rank()));
  const auto [step, shift] = call.draft().apply("Resize", y, axes_between(first, y.rank()), sample);
  if (first + shift != p.axis()) p.set_axis(first + shift);
  for (int axis = first; axis < y.rank(); ++axis) is_sized ? p.add_size(dims[axis]) : p.add_scale(scales[axis]);
  *step.layer.mutable_resize_param() = p;
  call.set_output(y);
}

const RegisterOperators kResizings = {{"Resize", 4, resize}, {"Upsample", 2, resize}};

}  // namespace
}  // namespace cortado::importer
