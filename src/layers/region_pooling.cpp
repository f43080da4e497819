// The layers that pool a feature map over regions, for the R-CNN family.

#include <cmath>

#include "ir/region_ops.h"
#include "layers/builtin.h"
#include "layers/helpers.h"
#include "layers/region_layer.h"

namespace cortado {
namespace {

using Kind = RegionPoolOp::Kind;

// A bin's edge often falls on a whole number, where the last bit decides which pixels it has. So no product here may
// fuse with the sum after it, as a GPU's compiler would have it.
Value rounded_product(Value a, Operand b) { return exact(a * b); }

// Halves go away from zero.
Value nearest(Value x) { return trunc(x) + sign(x) * greater_equal(abs(x - trunc(x)), 0.5); }

Value ceiling(Value x) { return -floor(-x); }

// [R, bins, 2] from [R, bins + 1] edges: a bin runs from one edge rounded down to the next rounded up.
Value ranges_between(Value edges) {
  const Shape& shape = edges.shape();
  const Value begins = floor(slice(edges, 1, 0, shape[1] - 1)), ends = ceiling(slice(edges, 1, 1, shape[1]));
  return where(iota(edges, {1, 1, 2}, 2), along(ends, 0, 3), along(begins, 0, 3));
}

// The regions' first and last coordinates along one axis, [R, 1] each.
struct Extent {
  Value first, last;

  Extent padded(float ratio) const {
    if (ratio == 0) return *this;
    const Value pad = rounded_product(last - first + 1, ratio);
    return {first - pad, last + pad};
  }
  // 0, 1 ... bins times the step.
  static Value steps(Value step, int64_t bins) { return rounded_product(iota(step, {1, bins + 1}, 1), step); }
};

class RegionPooling : public RegionLayer {
 public:
  void infer(Shapes& s) const final {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 1);
    const Shape& regions = s.bottom(1);
    if (regions.rank() < 2 || regions[1] != 5 || regions.count(2, regions.rank()) != 1) {
      throw UserError("bottom 1 is {}, and must be R x 5: an image's number, x1, y1, x2 and y2 for each region",
                      regions.to_string())
          .hint("the feature map comes first, then the regions");
    }
    s.set_top(0, Shape{regions[0]}.append(pooled_shape(expect_image(s, 0)[1])));
  }
  void forward(Forward& f) const final {
    const Value image = trunc(column(f, 0)), table = region_table(f);
    const int64_t count = f.bottom(0).shape()[0];
    f.require(greater_equal(image, 0) * less(image, static_cast<double>(count)), image,
              fmt::format("a region lies in image {{}}, but the batch has the images 0 to {}", count - 1));
    f.warn_unless(is_finite(table), table, "a region has the corner {}.");
    f.set_top(0, pool_regions(f.bottom(0), bins(f)).values);
  }
  void backward(Backward& b) const final {
    const Value x = b.bottom(0), places = pool_regions(x, bins(b)).places;
    b.add_bottom_grad(0, pool_regions_gradient(b.top_grad(0), places, x.shape(), bins_for_gradient(b)));
  }

 protected:
  explicit RegionPooling(float scale) : scale_(scale) {
    if (!(scale > 0 && std::isfinite(scale))) throw UserError("spatial_scale is {}, and must be above 0", scale);
  }

  // Of one region.
  virtual Shape pooled_shape(int64_t channels) const = 0;
  virtual Regions bins(const Pass& pass) const = 0;
  virtual Regions bins_for_gradient(const Pass& pass) const { return bins(pass); }

  static Value images(const Pass& pass) { return reshape(column(pass, 0), {pass.bottom(1).shape()[0]}); }
  static Extent down(const Pass& pass) { return {column(pass, 2), column(pass, 4)}; }
  static Extent across(const Pass& pass) { return {column(pass, 1), column(pass, 3)}; }
  Value on_map(Value coordinate) const { return rounded_product(coordinate, scale_); }

 private:
  static Value region_table(const Pass& pass) { return rows(exact(pass.bottom(1)), 1); }
  static Value column(const Pass& pass, int i) { return slice(region_table(pass), 1, i, i + 1); }

  float scale_;
};

const caffe::ROIPoolingParameter& checked(const caffe::ROIPoolingParameter& p) {
  expect_positive("pooled_h", p.pooled_h());
  expect_positive("pooled_w", p.pooled_w());
  if (!std::isfinite(p.pad_ratio())) throw UserError("pad_ratio is {}, and must be finite", p.pad_ratio());
  return p;
}

// The maximum of each bin, with the region's corners rounded to pixels of the map.
class ROIPooling final : public RegionPooling {
 public:
  explicit ROIPooling(const LayerParameter& layer)
      : RegionPooling(layer.roi_pooling_param().spatial_scale()), p_(checked(layer.roi_pooling_param())) {}

  LayerTraits traits() const override { return {.summary = fmt::format("{}x{}", p_.pooled_h(), p_.pooled_w())}; }

 private:
  Shape pooled_shape(int64_t channels) const override { return {channels, p_.pooled_h(), p_.pooled_w()}; }

  Regions bins(const Pass& pass) const override {
    return {Kind::kMax, images(pass), ranges(down(pass), p_.pooled_h()), ranges(across(pass), p_.pooled_w())};
  }
  // The forks give no gradient to a pixel outside the region. One that is inside out has only such pixels, and rounding
  // can add one to a last bin.
  Regions bins_for_gradient(const Pass& pass) const override {
    Regions regions = bins(pass);
    regions.rows = minimum(regions.rows, along(pixels(down(pass)).last + 1, 0, 3));
    regions.columns = minimum(regions.columns, along(pixels(across(pass)).last + 1, 0, 3));
    return regions;
  }

  Extent pixels(const Extent& given) const {
    const Extent extent = given.padded(p_.pad_ratio());
    return {nearest(on_map(extent.first)), nearest(on_map(extent.last))};
  }
  Value ranges(const Extent& given, int64_t count) const {
    const Extent extent = pixels(given);
    const Value step = maximum(extent.last - extent.first + 1, 1) / static_cast<double>(count);
    return ranges_between(Extent::steps(step, count)) + along(extent.first, 0, 3);
  }

  caffe::ROIPoolingParameter p_;
};
CORTADO_REGISTER_LAYER(ROIPooling);

// R-FCN's pooling, in which each bin averages channels of its own.
class PSROIPooling final : public RegionPooling {
 public:
  explicit PSROIPooling(const LayerParameter& layer)
      : RegionPooling(layer.psroi_pooling_param().spatial_scale()),
        outputs_(layer.psroi_pooling_param().output_dim()),
        side_(layer.psroi_pooling_param().group_size()) {
    expect_positive("output_dim", outputs_);
    expect_positive("group_size", side_);
  }

  LayerTraits traits() const override { return {.summary = fmt::format("{0}x{0}", side_)}; }

 private:
  Shape pooled_shape(int64_t channels) const override {
    if (channels % (side_ * side_) != 0 || channels / (side_ * side_) != outputs_) {
      throw UserError("bottom 0 has {0} channels, but needs output_dim x group_size x group_size = {1} x {2} x {2}",
                      channels, outputs_, side_);
    }
    return {outputs_, side_, side_};
  }
  Regions bins(const Pass& pass) const override {
    return {Kind::kPositionSensitiveMean, images(pass), ranges(down(pass)), ranges(across(pass))};
  }
  Value ranges(const Extent& extent) const {
    constexpr double kShortestSide = 0.1;
    const Value begin = on_map(nearest(extent.first)), end = on_map(nearest(extent.last) + 1);
    const Value step = maximum(end - begin, kShortestSide) / static_cast<double>(side_);
    return ranges_between(Extent::steps(step, side_) + begin);
  }

  int64_t outputs_, side_;
};
CORTADO_REGISTER_LAYER(PSROIPooling);

// Cascade R-CNN's form: the map at the corners of the bins, so one more each way than there are bins.
class ROIAlign final : public RegionPooling {
 public:
  explicit ROIAlign(const LayerParameter& layer)
      : RegionPooling(layer.roi_pooling_param().spatial_scale()), p_(checked(layer.roi_pooling_param())) {}

 private:
  Shape pooled_shape(int64_t channels) const override {
    return {channels, int64_t{p_.pooled_h()} + 1, int64_t{p_.pooled_w()} + 1};
  }
  Regions bins(const Pass& pass) const override {
    const Extent y = centred(down(pass)), x = centred(across(pass));
    const Value has_area = reshape(greater(y.last, y.first) * greater(x.last, x.first), images(pass).shape());
    return {Kind::kBilinear, where(has_area, images(pass), -1), points(y, p_.pooled_h()), points(x, p_.pooled_w())};
  }
  Extent centred(const Extent& given) const {
    const Extent extent = given.padded(p_.pad_ratio());
    return {on_map(extent.first) - 0.5, on_map(extent.last) - 0.5};
  }
  static Value points(const Extent& extent, int64_t count) {
    return Extent::steps((extent.last - extent.first) / static_cast<double>(count), count) + extent.first;
  }

  caffe::ROIPoolingParameter p_;
};
CORTADO_REGISTER_LAYER(ROIAlign);

}  // namespace
}  // namespace cortado
