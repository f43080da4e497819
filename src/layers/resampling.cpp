// Layers that pick rows of a batch.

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

}  // namespace
}  // namespace cortado
