// Layers that give an image, or any run of axes, another size.

#include <algorithm>
#include <cmath>

#include "layers/axis_map.h"
#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// Refuses a field unless it is left out, given once, or given for each of the axes.
template <typename Field>
void expect_one_for_each(const char* name, const Field& values, int first_axis, const Shape& shape) {
  if (const int axes = shape.rank() - first_axis; values.size() > 1 && values.size() != axes) {
    throw UserError("{} has {} values, but the bottom ({}) has {} axes from axis {} on", name, values.size(),
                    shape.to_string(), axes, first_axis)
        .hint("give one value, or one for each of those axes");
  }
}

template <typename Field>
auto entry(const Field& values, int i) {
  return values.empty() ? 0 : values[values.size() == 1 ? 0 : i];
}

// ONNX's Resize, without antialiasing.
class Resize final : public Layer {
 public:
  explicit Resize(const LayerParameter& layer) : p_(layer.resize_param()) {
    if ((p_.size().empty() ? 0 : 1) + (p_.scale().empty() ? 0 : 1) + (layer.bottom_size() > 1 ? 1 : 0) != 1) {
      throw UserError("the new size must come from exactly one of: size, scale and a second bottom");
    }
    for (const float scale : p_.scale()) {
      if (!(scale > 0 && std::isfinite(scale))) throw UserError("scale is {}, and must be above 0", scale);
    }
    if (p_.has_rounding() && p_.mode() != Options::NEAREST) throw UserError("rounding is for the mode NEAREST only");
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 2);
    s.expect_tops(1, 1);
    Shape top = s.bottom(0);
    const int first = top.canonical_axis(p_.axis());
    expect_one_for_each("size", p_.size(), first, top);
    expect_one_for_each("scale", p_.scale(), first, top);
    if (s.num_bottoms() == 2 && s.bottom(1).rank() != top.rank()) {
      throw UserError("bottom 1 ({}) must have as many axes as bottom 0 ({})", s.bottom(1).to_string(),
                      top.to_string());
    }
    for (int axis = first; axis < top.rank(); ++axis) {
      expect_positive(fmt::format("the size of axis {}", axis), top[axis]);
      const float by_scale = std::min(static_cast<float>(top[axis]) * entry(p_.scale(), axis - first), 0x1p40F);
      const int64_t size = s.num_bottoms() == 2 ? s.bottom(1)[axis]
                           : p_.size().empty()  ? static_cast<int64_t>(by_scale)
                                                : entry(p_.size(), axis - first);
      expect_positive(fmt::format("the new size of axis {}", axis), size);
      top = top.with(axis, size);
    }
    s.set_top(0, top);
  }
  void forward(Forward& f) const override {
    Value y = f.bottom(0);
    const std::vector<AxisMap> all = maps(f);
    for (auto map = all.rbegin(); map != all.rend(); ++map) y = map->apply(y);
    f.set_top(0, y);
  }
  void backward(Backward& b) const override {
    Value dx = b.top_grad(0);
    for (const AxisMap& map : maps(b)) dx = map.gradient(dx);
    b.add_bottom_grad(0, dx);
  }
  LayerTraits traits() const override {
    return {.keeps_channels_apart = p_.axis() >= 2, .summary = Options::Mode_Name(p_.mode())};
  }

 private:
  using Options = caffe::ResizeLayerParameter;

  std::vector<AxisMap> maps(const Pass& pass) const {
    const Shape& shape = pass.bottom(0).shape();
    const int first = shape.canonical_axis(p_.axis());
    std::vector<AxisMap> all;
    for (int axis = first; axis < shape.rank(); ++axis) {
      const int64_t size = shape[axis], new_size = pass.top_shape(0)[axis];
      const auto length = static_cast<float>(size), new_length = static_cast<float>(new_size);
      const float scale = p_.scale().empty() ? new_length / length : entry(p_.scale(), axis - first);
      if (scale == 1) continue;
      AxisMap& map = all.emplace_back(axis, size, new_size);
      for (int64_t i = 0; i < new_size; ++i) {
        const float at = std::clamp(position(static_cast<float>(i), length, new_length, scale), 0.F, length - 1);
        map.blend(p_.mode() == Options::NEAREST ? nearest(at) : at, size - 1);
      }
    }
    return all;
  }

  // In float, as runtimes of ONNX have it, since the nearest element may hang on the last bit.
  float position(float i, float length, float new_length, float scale) const {
    switch (p_.coordinates()) {
      case Options::ALIGN_CORNERS:
        return new_length > 1 ? i * (length - 1) / (new_length - 1) : 0;
      case Options::ASYMMETRIC:
        return i / scale;
      case Options::PYTORCH_HALF_PIXEL:
        return new_length > 1 ? (i + 0.5F) / scale - 0.5F : 0;
      default:
        return (i + 0.5F) / scale - 0.5F;
    }
  }
  double nearest(double at) const {
    switch (p_.rounding()) {
      case Options::FLOOR:
        return std::floor(at);
      case Options::CEIL:
        return std::ceil(at);
      case Options::ROUND_PREFER_CEIL:
        return std::floor(at + 0.5);
      default:
        return std::ceil(at - 0.5);
    }
  }

  Options p_;
};
CORTADO_REGISTER_LAYER(Resize);

// A negative amount crops, before anything is added.
class Pad final : public Layer {
 public:
  explicit Pad(const LayerParameter& layer) : p_(layer.pad_param()) {
    if (p_.before().empty() && p_.after().empty()) throw UserError("pad_param needs before or after");
    if (p_.has_value() && p_.mode() != Options::CONSTANT) throw UserError("value is for the mode CONSTANT only");
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    Shape top = s.bottom(0);
    expect_one_for_each("before", p_.before(), top.canonical_axis(p_.axis()), top);
    expect_one_for_each("after", p_.after(), top.canonical_axis(p_.axis()), top);
    for (const Side& side : sides(s.bottom(0))) {
      expect_positive(fmt::format("what cropping leaves of axis {}", side.axis), side.kept);
      top = top.with(side.axis, side.before + side.kept + side.after);
    }
    s.set_top(0, top);
  }
  void forward(Forward& f) const override {
    Value y = f.bottom(0);
    for (const Side& side : sides(f.bottom(0).shape())) {
      y = p_.mode() == Options::CONSTANT ? framed(y, side) : repeating(side).apply(y);
    }
    f.set_top(0, y);
  }
  void backward(Backward& b) const override {
    if (p_.mode() == Options::CONSTANT) return Layer::backward(b);
    Value dx = b.top_grad(0);
    for (const Side& side : sides(b.bottom(0).shape())) dx = repeating(side).gradient(dx);
    b.add_bottom_grad(0, dx);
  }
  LayerTraits traits() const override {
    return {.keeps_channels_apart = p_.axis() >= 2, .summary = Options::Mode_Name(p_.mode())};
  }

 private:
  using Options = caffe::PadParameter;
  // Of an axis of `size`, `kept` elements from `begin` stay.
  struct Side {
    int axis = 0;
    int64_t size = 0, begin = 0, kept = 0, before = 0, after = 0;
  };

  std::vector<Side> sides(const Shape& shape) const {
    std::vector<Side> all;
    const int first = shape.canonical_axis(p_.axis());
    for (int axis = first; axis < shape.rank(); ++axis) {
      const int64_t before = entry(p_.before(), axis - first), after = entry(p_.after(), axis - first);
      if (before == 0 && after == 0) continue;
      const int64_t begin = std::max<int64_t>(-before, 0), end = shape[axis] + std::min<int64_t>(after, 0);
      all.push_back({axis, shape[axis], begin, end - begin, before + begin, std::max<int64_t>(after, 0)});
    }
    return all;
  }

  Value framed(Value x, const Side& side) const {
    return pad_with(p_.value(), slice(x, side.axis, side.begin, side.begin + side.kept), side.axis, side.before,
                    side.after);
  }
  AxisMap repeating(const Side& side) const {
    AxisMap map(side.axis, side.size, side.before + side.kept + side.after);
    const int64_t last = side.kept - 1,
                  period = p_.mode() == Options::WRAP ? side.kept : std::max<int64_t>(2 * last, 1);
    for (int64_t i = -side.before; i <= last + side.after; ++i) {
      const int64_t turn = (i % period + period) % period, repeated = turn <= last ? turn : period - turn;
      map.pick(side.begin + (p_.mode() == Options::EDGE ? std::clamp<int64_t>(i, 0, last) : repeated));
    }
    return map;
  }

  Options p_;
};
CORTADO_REGISTER_LAYER(Pad);

// The bilinear resize of DeepLab and PSPNet: to the size of a second bottom, to a given size, or by factors.
class Interp final : public Layer {
 public:
  explicit Interp(const LayerParameter& layer) : p_(layer.interp_param()) {
    const bool by_factors = p_.has_zoom_factor() || p_.has_shrink_factor();
    if (p_.has_height() != p_.has_width()) throw UserError("height and width must be given together");
    if ((by_factors ? 1 : 0) + (p_.has_height() ? 1 : 0) + (layer.bottom_size() > 1 ? 1 : 0) != 1) {
      throw UserError(
          "the new size must come from exactly one of: a second bottom; height and width; zoom_factor and "
          "shrink_factor");
    }
    if (p_.pad_beg() > 0 || p_.pad_end() > 0) throw UserError("pad_beg and pad_end crop, so they must not be positive");
    expect_positive("zoom_factor", p_.zoom_factor());
    expect_positive("shrink_factor", p_.shrink_factor());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 2);
    s.expect_tops(1, 1);
    Shape top = expect_image(s, 0);
    for (const int axis : {2, 3}) {
      const int64_t length = cropped(top[axis]);
      expect_positive("the size after pad_beg and pad_end", length);
      int64_t size = (length - 1) / p_.shrink_factor() * p_.zoom_factor() + 1;
      if (p_.has_height()) size = axis == 2 ? p_.height() : p_.width();
      if (s.num_bottoms() == 2) size = expect_image(s, 1)[axis];
      top = top.with(axis, size);
    }
    s.set_top(0, top);
  }
  void forward(Forward& f) const override { f.set_top(0, resize(f, 2).apply(resize(f, 3).apply(f.bottom(0)))); }
  void backward(Backward& b) const override {
    b.add_bottom_grad(0, resize(b, 3).gradient(resize(b, 2).gradient(b.top_grad(0))));
  }

 private:
  int64_t cropped(int64_t size) const { return size + p_.pad_beg() + p_.pad_end(); }
  // The first and last elements are aligned.
  AxisMap resize(const Pass& pass, int axis) const {
    const int64_t size = pass.bottom(0).shape()[axis], new_size = pass.top_shape(0)[axis];
    const int64_t begin = -int64_t{p_.pad_beg()}, last = cropped(size) - 1;
    const double step = new_size > 1 ? static_cast<double>(last) / static_cast<double>(new_size - 1) : 0;
    AxisMap map(axis, size, new_size);
    for (int64_t i = 0; i < new_size; ++i)
      map.blend(static_cast<double>(begin) + step * static_cast<double>(i), begin + last);
    return map;
  }
  caffe::InterpParameter p_;
};
CORTADO_REGISTER_LAYER(Interp);

}  // namespace
}  // namespace cortado
