// The R-CNN family's loss on box offsets, and R-FCN's online hard example mining (OHEM).

#include <cmath>

#include "layers/loss_layer.h"

namespace cortado {
namespace {

// Bottoms: a, b, and optionally weights inside the function, and then weights outside it.
class SmoothL1 : public LossLayer {
 public:
  void infer(Shapes& s) const final {
    s.expect_bottoms(2, most_bottoms_);
    s.expect_tops(1, 2);
    const Shape& shape = expect_axes(s, 0, 1);
    for (int i = 1; i < s.num_bottoms(); ++i) {
      if (s.bottom(i).count() == shape.count() && expect_axes(s, i, 1)[0] == shape[0]) continue;
      throw UserError("bottom 0 ({}) and bottom {} ({}) must have the same batch size and number of elements",
                      shape.to_string(), i, s.bottom(i).to_string());
    }
    s.set_top(0, {});
    if (s.num_tops() > 1) s.set_top(1, with_four_axes(shape).with(1, 1));
  }
  void forward(Forward& f) const final {
    const Value d = difference(f);
    Value losses = where(is_near(d), d * d * (sharpness_ / 2), abs(d) - 0.5 / sharpness_);
    if (f.num_bottoms() == 4) losses = losses * operand(f, 3);
    f.set_top(0, scaled(sum(losses), 1 / sum_divisor(losses.shape())));
    if (f.num_tops() > 1) f.set_top(1, sum(losses, {1}));
  }
  void backward(Backward& b) const final {
    const Value d = difference(b);
    Value factor = b.has_top_grad(0) ? scaled(b.top_grad(0), 1 / sum_divisor(d.shape())) : Value();
    if (b.num_tops() > 1 && b.has_top_grad(1)) factor = accumulate(factor, b.top_grad(1));
    Value gradient = where(is_near(d), d * sharpness_, keep_nan(d, sign(d))) * factor;
    // The forks that take three bottoms leave out the inner weights' factor, which a mask of 0 and 1 hides.
    if (b.num_bottoms() == 4) gradient = gradient * operand(b, 2) * operand(b, 3);
    b.add_bottom_grad(0, gradient);
    b.add_bottom_grad(1, -gradient);
  }

 protected:
  SmoothL1(const LayerParameter& layer, int most_bottoms)
      : LossLayer(layer), most_bottoms_(most_bottoms), sharpness_(std::pow(layer.smooth_l1_loss_param().sigma(), 2)) {
    if (!std::isnormal(static_cast<float>(sharpness_))) {
      throw UserError("sigma is {}, and must be a finite number other than 0", layer.smooth_l1_loss_param().sigma());
    }
  }
  virtual double sum_divisor(const Shape& shape) const = 0;

 private:
  static Value operand(const Pass& pass, int i) {
    return reshape(exact(pass.bottom(i)), with_four_axes(pass.bottom(0).shape()));
  }
  static Value difference(const Pass& pass) {
    const Value d = operand(pass, 0) - operand(pass, 1);
    return pass.num_bottoms() > 2 ? d * operand(pass, 2) : d;
  }
  Value is_near(Value d) const { return less(abs(d), 1 / sharpness_); }

  int most_bottoms_;
  double sharpness_;  // sigma squared
};

class SmoothL1Loss final : public SmoothL1 {
 public:
  explicit SmoothL1Loss(const LayerParameter& layer) : SmoothL1(layer, 4) {}

 private:
  double sum_divisor(const Shape& shape) const override { return static_cast<double>(shape[0]); }
};
CORTADO_REGISTER_LAYER(SmoothL1Loss);

class SmoothL1LossOHEM final : public SmoothL1 {
 public:
  explicit SmoothL1LossOHEM(const LayerParameter& layer) : SmoothL1(layer, 3) {
    if (layer.smooth_l1_loss_param().sigma() != 1) throw UserError("sigma is for SmoothL1Loss only");
  }

 private:
  double sum_divisor(const Shape& shape) const override {
    return divisor(normalization(), shape.count() / shape[1], shape[0]);
  }
};
CORTADO_REGISTER_LAYER(SmoothL1LossOHEM);

// Bottoms: regions, their losses, labels and box weights. Only the costliest regions of each image keep the last two.
class BoxAnnotatorOHEM final : public Layer {
 public:
  explicit BoxAnnotatorOHEM(const LayerParameter& layer) : p_(layer.box_annotator_ohem_param()) {
    expect_positive("roi_per_img", p_.roi_per_img());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(4, 4);
    s.expect_tops(2, 2);
    const Shape regions = with_four_axes(s.bottom(0));
    if (regions[1] != 5) throw UserError("the regions are {}, and must be R x 5", s.bottom(0).to_string());
    for (int i = 1; i < 4; ++i) {
      const Shape shape = with_four_axes(s.bottom(i));
      if ((i == 3 ? shape.with(1, 1) : shape) == regions.with(1, 1)) continue;
      throw UserError("bottom {} is {}, but needs {} for each of the regions ({})", i, s.bottom(i).to_string(),
                      i == 3 ? "a row" : "one number", s.bottom(0).to_string())
          .hint("the bottoms are the regions, their losses, their labels and their box weights");
    }
    if (regions.count() / 5 > kMostRegions) {
      throw UserError("there are {} regions, and may be at most {}", regions.count() / 5, kMostRegions);
    }
    s.set_top(0, regions.with(1, 1));
    s.set_top(1, with_four_axes(s.bottom(3)));
  }
  void forward(Forward& f) const override {
    const auto bottom = [&](int i) { return reshape(exact(f.bottom(i)), with_four_axes(f.bottom(i).shape())); };
    const int64_t count = f.top_shape(0).count();
    const Value image = reshape(trunc(slice(bottom(0), 1, 0, 1)), {count, 1}), loss = reshape(bottom(1), {count, 1});
    // A region's rank is how many of its image come before it. Counting them is one reduction, and needs no memory.
    const Value place = iota(loss, {count, 1}, 0), other = transpose(loss);
    const Value is_before = greater(other, loss) + equal(other, loss) * less(transpose(place), place);
    const Value rank = sum(is_before * equal(transpose(image), image), {1});
    const Value is_kept = reshape(less(rank, p_.roi_per_img()), f.top_shape(0));
    f.set_top(0, where(is_kept, bottom(2), p_.ignore_label()));
    f.set_top(1, where(is_kept, bottom(3), 0));
  }
  void backward(Backward& /*b*/) const override {}

 private:
  static constexpr int64_t kMostRegions = 1 << 15;

  caffe::BoxAnnotatorOHEMParameter p_;
};
CORTADO_REGISTER_LAYER(BoxAnnotatorOHEM);

}  // namespace
}  // namespace cortado
