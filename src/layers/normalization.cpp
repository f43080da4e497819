// Layers that divide each sample by a statistic of its own.

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// Mean and variance normalisation within each sample.
class MVN final : public Layer {
 public:
  explicit MVN(const LayerParameter& layer) : p_(layer.mvn_param()) {}

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    s.set_top(0, with_four_axes(s.bottom(0)));
  }
  void forward(Forward& f) const override {
    const Value x = planes(f);
    if (x.shape().count(axes(x)[0], x.shape().rank()) == 1) {
      f.warn_unless(f.constant(0), f.constant(0),
                    "each mean is taken over a single value, so the top is all zeros. For a bottom without height and "
                    "width, set across_channels.");
    }
    if (!p_.normalize_variance()) return f.set_top(0, x - mean(x, axes(x)));
    f.set_top(0, (x - moments(x, axes(x)).mean) * inverse_deviation(x));
  }
  void backward(Backward& b) const override {
    const Value y = b.top(0), dy = b.top_grad(0);
    const Value centred = dy - mean(dy, axes(y));
    if (!p_.normalize_variance()) return b.add_bottom_grad(0, centred);
    b.add_bottom_grad(0, (centred - y * mean(dy * y, axes(y))) * inverse_deviation(planes(b)));
  }

 private:
  static Value planes(const Pass& pass) { return reshape(pass.bottom(0), pass.top_shape(0)); }
  std::vector<int> axes(Value x) const { return axis_range(p_.across_channels() ? 1 : 2, x.shape().rank()); }
  Value inverse_deviation(Value x) const { return 1 / (sqrt(moments(x, axes(x)).variance) + p_.eps()); }
  caffe::MVNParameter p_;
};
CORTADO_REGISTER_LAYER(MVN);

// Local response normalisation, over neighbouring channels or over a square of one channel.
class LRN final : public Layer {
 public:
  explicit LRN(const LayerParameter& layer) : p_(layer.lrn_param()) {
    if (p_.local_size() % 2 == 0 || p_.local_size() > kLargestSize) {
      throw UserError("local_size is {}, and must be odd and at most {}", p_.local_size(), kLargestSize);
    }
  }

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    expect_image(s, 0);
  }
  void forward(Forward& f) const override {
    const Value x = f.bottom(0);
    f.set_top(0, across_channels() ? lrn(x, channel_window()) : x * pow(energy(x), -p_.beta()));
  }
  void backward(Backward& b) const override {
    const Value x = b.bottom(0), dy = b.top_grad(0);
    if (across_channels()) return b.add_bottom_grad(0, lrn_gradient(x, dy, channel_window()));
    const Value spread = average_pool_gradient(dy * b.top(0) / energy(x), x.shape(), square(x.shape()));
    b.add_bottom_grad(0, dy * pow(energy(x), -p_.beta()) - x * spread * (2 * p_.alpha() * p_.beta()));
  }

 private:
  static constexpr uint32_t kLargestSize = 32767;

  bool across_channels() const { return p_.norm_region() == caffe::LRNParameter::ACROSS_CHANNELS; }
  int size() const { return static_cast<int>(p_.local_size()); }
  LrnWindow channel_window() const { return {size(), p_.alpha(), p_.beta(), p_.k()}; }
  PoolingWindow square(const Shape& shape) const {
    return {size(), size(), 1, 1, size() / 2, size() / 2, static_cast<int>(shape[2]), static_cast<int>(shape[3])};
  }
  Value energy(Value x) const {
    const PoolingWindow window = square(x.shape());
    return 1 + average_pool(x * x, window) * p_.alpha();
  }
  caffe::LRNParameter p_;
};
CORTADO_REGISTER_LAYER(LRN);

}  // namespace
}  // namespace cortado
