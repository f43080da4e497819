// Layers that pick or blend elements by their position.

#include <algorithm>

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

Value pick_rows(Value x, Value index) { return gather(x, 0, along(index, 0, x.shape().rank())); }

Value pick_rows_gradient(Value dy, Value index, int64_t count) {
  const Shape& shape = dy.shape();
  return scatter_add_rows(reshape(dy, {shape[0], shape.count(1, shape.rank())}), index, count);
}

// Row i of the top is the row of the first bottom that element i of the second names.
class BatchReindex final : public Layer {
 public:
  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 1);
    if (s.bottom(1).rank() != 1) throw UserError("the indices are {}, and must have one axis", s.bottom(1).to_string());
    s.set_top(0, expect_axes(s, 0, 1).with(0, s.bottom(1)[0]));
  }
  void forward(Forward& f) const override {
    const Value index = exact(f.bottom(1));
    const int64_t count = f.bottom(0).shape()[0];
    f.require(greater_equal(index, 0) * less(index, static_cast<double>(count)), index,
              fmt::format("index {{}} is out of range for a batch of {}", count));
    f.set_top(0, pick_rows(f.bottom(0), index));
  }
  void backward(Backward& b) const override {
    b.add_bottom_grad(0, pick_rows_gradient(b.top_grad(0), exact(b.bottom(1)), b.bottom(0).shape()[0]));
  }
};
CORTADO_REGISTER_LAYER(BatchReindex);

// Lists the places at which its bottom is not zero. Until it has run, that is all of them.
class NonZeroRows final : public HostLayer {
 public:
  void reshape(HostPass& pass) override {
    pass.tops[0].reshape({pass.bottoms.empty() ? 1 : pass.bottoms[0].shape().count()});
  }
  void forward(HostPass& pass) override {
    const std::span<const float> selector = pass.bottoms[0].data();
    const std::span<float> rows = pass.tops[0].data();
    int64_t kept = 0;
    for (size_t row = 0; row < selector.size(); ++row) {
      if (selector[row] != 0) rows[kept++] = static_cast<float>(row);
    }
    if (kept == 0) throw UserError("the selector is zero for the whole batch, so no row is left");
    pass.tops[0].reshape({kept});
  }
};

// Keeps the rows of each bottom at which the last bottom is not zero.
class Filter final : public HostAssistedLayer {
 public:
  HostLayer& assistant() override { return rows_; }
  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override {
    s.expect_bottoms(2, -1);
    s.expect_tops(s.num_bottoms() - 1, s.num_bottoms() - 1);
    const Shape& selector = expect_axes(s, s.num_tops(), 1);
    for (int i = 0; i < s.num_tops(); ++i) {
      if (selector.count() != selector[0] || expect_axes(s, i, 1)[0] != selector[0]) {
        throw UserError("the selector ({}) must have one element for each row of bottom {} ({})", selector.to_string(),
                        i, s.bottom(i).to_string());
      }
      s.set_top(i, s.bottom(i).with(0, feeds[0].shape[0]));
    }
  }
  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override {
    f.save("rows", feeds[0]);
    for (int i = 0; i < f.num_tops(); ++i) f.set_top(i, pick_rows(f.bottom(i), feeds[0]));
  }
  void backward(Backward& b) const override {
    for (int i = 0; i < b.num_tops(); ++i) {
      if (!b.has_top_grad(i)) continue;
      b.add_bottom_grad(i, pick_rows_gradient(b.top_grad(i), b.saved("rows"), b.bottom(i).shape()[0]));
    }
  }

 private:
  NonZeroRows rows_;
};
CORTADO_REGISTER_LAYER(Filter);

// Linear interpolation along one axis, with the first and last elements aligned.
class LinearResize {
 public:
  // The source is `length` elements from `begin` of an axis of `size`.
  LinearResize(int axis, int64_t size, int64_t begin, int64_t length, int64_t new_size) : axis_(axis), size_(size) {
    const double step = new_size > 1 ? static_cast<double>(length - 1) / static_cast<double>(new_size - 1) : 0;
    for (int64_t i = 0; i < new_size; ++i) {
      const double position = step * static_cast<double>(i);
      const int64_t lower = std::min(static_cast<int64_t>(position), length - 1);
      lower_.push_back(static_cast<float>(begin + lower));
      upper_.push_back(static_cast<float>(begin + std::min(lower + 1, length - 1)));
      upper_share_.push_back(static_cast<float>(position - static_cast<double>(lower)));
    }
  }

  Value apply(Value x) const {
    const Value share = listed(x, upper_share_, axis_, 4);
    return gather(x, axis_, listed(x, lower_, axis_, 4)) * (1 - share) +
           gather(x, axis_, listed(x, upper_, axis_, 4)) * share;
  }

  // A product with the matrix that says how much of each source element went into each result.
  Value gradient(Value dy) const {
    const Value source = iota(dy, {size_, 1}, 0), share = listed(dy, upper_share_, 1, 2);
    const Value matrix = equal(source, listed(dy, lower_, 1, 2)) * (1 - share) +  //
                         equal(source, listed(dy, upper_, 1, 2)) * share;
    const int other = axis_ == 2 ? 3 : 2;
    const Value axis_first = permute(dy, {axis_, 0, other, 1});
    const Value dx = reshape(matmul(matrix, rows(axis_first, 1)), axis_first.shape().with(0, size_));
    return permute(dx, axis_ == 2 ? std::vector<int>{1, 3, 0, 2} : std::vector<int>{1, 3, 2, 0});
  }

 private:
  static Value listed(Value peer, const std::vector<float>& numbers, int axis, int rank) {
    return along(table(peer, numbers, {static_cast<int64_t>(numbers.size())}), axis, rank);
  }
  int axis_;
  int64_t size_;
  std::vector<float> lower_, upper_, upper_share_;
};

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
  LinearResize resize(const Pass& pass, int axis) const {
    const int64_t size = pass.bottom(0).shape()[axis];
    return {axis, size, -int64_t{p_.pad_beg()}, cropped(size), pass.top_shape(0)[axis]};
  }
  caffe::InterpParameter p_;
};
CORTADO_REGISTER_LAYER(Interp);

}  // namespace
}  // namespace cortado
