#include <cmath>

#include "layers/field_checker.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// Scales the channels of each position, or each whole sample, to a Euclidean length of 1, and then by its blob.
class Normalize final : public Layer {
 public:
  explicit Normalize(const LayerParameter& layer) : p_(layer.norm_param()) {
    FieldChecker(layer, "norm_param").require(p_.eps() >= 0 && std::isfinite(p_.eps()), "eps", "must be at least 0");
  }

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    const int64_t channels = expect_axes(s, 0, 2)[1];
    s.add_param(p_.channel_shared() ? Shape{} : Shape{channels},
                p_.has_scale_filler() ? to_filler(p_.scale_filler()) : Filler{.value = 1});
  }
  void forward(Forward& f) const override { f.set_top(0, f.bottom(0) * inverse_length(f) * scale(f)); }
  // The sums are of float32 products, since SSD's features are too large to be squared in fp16.
  void backward(Backward& b) const override {
    const Value inverse = inverse_length(b), dy = exact(b.top_grad(0)), unit = exact(b.bottom(0)) * inverse;
    const Value pulled = dy * scale(b);
    b.add_bottom_grad(0, (pulled - unit * sum(unit * pulled, axes(b))) * inverse);
    b.add_param_grad(0, sum_to(unit * dy, scale(b).shape()));
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = p_.eps() > 0}; }

 private:
  std::vector<int> axes(const Pass& pass) const {
    return axis_range(1, p_.across_spatial() ? pass.bottom(0).shape().rank() : 2);
  }
  Value inverse_length(const Pass& pass) const {
    const Value x = exact(pass.bottom(0));
    return rsqrt(sum(x * x, axes(pass)) + p_.eps());
  }
  static Value scale(const Pass& pass) { return along(pass.param(0), 1, pass.bottom(0).shape().rank()); }

  caffe::NormalizeParameter p_;
};
CORTADO_REGISTER_LAYER(Normalize);

}  // namespace
}  // namespace cortado
