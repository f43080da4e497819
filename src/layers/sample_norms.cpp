// Normalisation by the statistics of a part of one sample, which is the same in training and at inference.

#include <cmath>

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// (x - mean) / sqrt(variance + eps) * scale + bias.
class SampleNorm : public Layer {
 public:
  template <typename Options>
  explicit SampleNorm(const Options& p) : eps_(p.eps()), has_scale_(p.scale_term()), has_bias_(p.bias_term()) {
    if (!(eps_ >= 0 && std::isfinite(eps_))) throw UserError("eps is {}, and must be at least 0", eps_);
  }

  void infer(Shapes& s) const final {
    infer_same_shape(s);
    const Parts parts = parts_of(s.bottom(0));
    if (has_scale_) s.add_param(parts.blob, {.value = 1});
    if (has_bias_) s.add_param(parts.blob);
  }
  void forward(Forward& f) const final {
    const Parts parts = parts_of(f.bottom(0).shape());
    Value y = standardize(f, parts).y;
    if (has_scale_) y = y * reshape(f.param(0), parts.lined_up);
    if (has_bias_) y = y + reshape(f.param(bias_blob()), parts.lined_up);
    f.set_top(0, y);
  }
  // Two passes: the sums over each part, and then the bottom's gradient together with the sums for the blobs.
  void backward(Backward& b) const final {
    const Parts parts = parts_of(b.bottom(0).shape());
    const auto [centred, y, inverse_deviation] = standardize(b, parts);
    const Value dy = reshape(b.top_grad(0), parts.shape);
    const Value g = has_scale_ ? dy * reshape(b.param(0), parts.lined_up) : dy;
    // The mean of g * y would leave a product of two statistics, which is a kernel of its own.
    const Value level = mean(g, parts.axes), slope = mean(g * centred, parts.axes);
    b.add_bottom_grad(0, (g - level - y * inverse_deviation * slope) * inverse_deviation);
    if (has_scale_) b.add_param_grad(0, sum_to(dy * y, parts.lined_up));
    if (has_bias_) b.add_param_grad(bias_blob(), sum_to(dy, parts.lined_up));
  }

 protected:
  struct Parts {
    Shape shape;            // that the bottom is seen in
    std::vector<int> axes;  // of that shape, over which the statistics run
    Shape blob, lined_up;   // of the scale and the bias: as stored, and to broadcast against `shape`
  };
  virtual Parts parts_of(const Shape& bottom) const = 0;

  // `blob` spans the axes from `axis` on, in a shape of that rank.
  static Shape padded_with_ones(const Shape& blob, int axis, int rank) {
    return Shape(std::vector<int64_t>(axis, 1))
        .append(blob)
        .append(Shape(std::vector<int64_t>(rank - axis - blob.rank(), 1)));
  }
  static void expect_channels(const Shape& bottom, int least_axes) {
    if (bottom.rank() >= least_axes) return;
    throw UserError("the bottom is {}, and must have at least {} axes", bottom.to_string(), least_axes);
  }

 private:
  struct Standardized {
    Value centred, y, inverse_deviation;
  };
  Standardized standardize(const Pass& pass, const Parts& parts) const {
    const Value x = reshape(pass.bottom(0), parts.shape);
    const Moments statistics = moments(x, parts.axes);
    const Value inverse_deviation = rsqrt(statistics.variance + eps_), centred = x - statistics.mean;
    return {centred, centred * inverse_deviation, inverse_deviation};
  }
  int bias_blob() const { return has_scale_ ? 1 : 0; }

  float eps_;
  bool has_scale_, has_bias_;
};

class LayerNorm final : public SampleNorm {
 public:
  explicit LayerNorm(const LayerParameter& layer) : SampleNorm(layer.layer_norm_param()), p_(layer.layer_norm_param()) {
    if (p_.num_axes() != -1) expect_positive("num_axes", p_.num_axes());
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = p_.axis() != 0 && p_.eps() > 0}; }

 private:
  Parts parts_of(const Shape& bottom) const override {
    const int begin = bottom.canonical_axis(p_.axis());
    if (p_.num_axes() > bottom.rank() - begin) {
      throw UserError("num_axes is {}, but the bottom ({}) has only {} from axis {} on", p_.num_axes(),
                      bottom.to_string(), bottom.rank() - begin, begin);
    }
    const int end = p_.num_axes() == -1 ? bottom.rank() : begin + p_.num_axes();
    const Shape blob = bottom.sub(begin, end);
    return {bottom, axis_range(begin, end), blob, padded_with_ones(blob, begin, bottom.rank())};
  }
  caffe::LayerNormParameter p_;
};
CORTADO_REGISTER_LAYER(LayerNorm);

class GroupNorm final : public SampleNorm {
 public:
  explicit GroupNorm(const LayerParameter& layer)
      : SampleNorm(layer.group_norm_param()), groups_(layer.group_norm_param().group()) {
    expect_positive("group", groups_);
  }
  LayerTraits traits() const override { return {.summary = fmt::format("{} groups", groups_)}; }

 private:
  Parts parts_of(const Shape& bottom) const override {
    expect_channels(bottom, 2);
    if (bottom[1] % groups_ != 0) throw UserError("group is {}, and must divide the {} channels", groups_, bottom[1]);
    const Shape channels{groups_, bottom[1] / groups_};
    const int rank = bottom.rank() + 1;
    return {Shape{bottom[0]}.append(channels).append(bottom.sub(2, bottom.rank())), axis_range(2, rank),
            Shape{bottom[1]}, padded_with_ones(channels, 1, rank)};
  }
  int64_t groups_;
};
CORTADO_REGISTER_LAYER(GroupNorm);

class InstanceNorm final : public SampleNorm {
 public:
  explicit InstanceNorm(const LayerParameter& layer) : SampleNorm(layer.instance_norm_param()) {}

 private:
  Parts parts_of(const Shape& bottom) const override {
    expect_channels(bottom, 3);
    const Shape channels{bottom[1]};
    return {bottom, axis_range(2, bottom.rank()), channels, padded_with_ones(channels, 1, bottom.rank())};
  }
};
CORTADO_REGISTER_LAYER(InstanceNorm);

}  // namespace
}  // namespace cortado
