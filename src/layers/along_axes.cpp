// Layers that reduce or pick along any axes, by ONNX's rules.

#include <algorithm>

#include "layers/axis_map.h"
#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

std::vector<int> distinct_axes(const google::protobuf::RepeatedField<int32_t>& given, const Shape& shape) {
  std::vector<int> axes;
  for (const int axis : given) {
    if (std::ranges::count(axes, shape.canonical_axis(axis)) > 0) throw UserError("axis {} is given twice", axis);
    axes.push_back(shape.canonical_axis(axis));
  }
  return axes;
}

class Reduce final : public Layer {
 public:
  explicit Reduce(const LayerParameter& layer) : p_(layer.reduce_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const std::vector<int> reduced = axes(s.bottom(0));
    Shape top;
    for (int axis = 0; axis < s.bottom(0).rank(); ++axis) {
      const bool stays = std::ranges::count(reduced, axis) == 0;
      if (stays || p_.keep_dims()) top = top.append(stays ? s.bottom(0)[axis] : 1);
    }
    s.set_top(0, top);
  }
  void forward(Forward& f) const override {
    const Value x = f.bottom(0);
    const std::vector<int> reduced = axes(x.shape());
    switch (p_.operation()) {
      case Options::MEAN:
        return f.set_top(0, mean(x, reduced));
      case Options::MAX:
        return f.set_top(0, max(exact(x), reduced));
      case Options::MIN:
        return f.set_top(0, -max(exact(-x), reduced));
      default:
        return f.set_top(0, sum(x, reduced));
    }
  }
  LayerTraits traits() const override { return {.summary = Options::Operation_Name(p_.operation())}; }

 private:
  using Options = caffe::ReduceParameter;
  std::vector<int> axes(const Shape& shape) const {
    return p_.axis().empty() ? axis_range(0, shape.rank()) : distinct_axes(p_.axis(), shape);
  }
  Options p_;
};
CORTADO_REGISTER_LAYER(Reduce);

// Python's x[begin:end:step] along each of some axes.
class StridedSlice final : public Layer {
 public:
  explicit StridedSlice(const LayerParameter& layer) : p_(layer.strided_slice_param()) {
    if (p_.axis().empty()) throw UserError("strided_slice_param needs an axis");
    for (const int size : {p_.begin_size(), p_.end_size(), p_.step_size()}) {
      if (size == 0 || size == p_.axis_size()) continue;
      throw UserError("begin, end and step must each be left out, or have a value for each of the {} axes",
                      p_.axis_size());
    }
    if (std::ranges::count(p_.step(), 0) > 0) throw UserError("a step must not be 0");
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    Shape top = s.bottom(0);
    for (const Run& run : runs(s.bottom(0))) {
      if (run.count <= 0)
        throw UserError("it leaves nothing of axis {} of the bottom ({})", run.axis, s.bottom(0).to_string());
      top = top.with(run.axis, run.count);
    }
    s.set_top(0, top);
  }
  void forward(Forward& f) const override {
    Value y = f.bottom(0);
    for (const Run& run : runs(f.bottom(0).shape())) {
      y = run.step < 0 ? run.as_map().apply(y)
                       : slice(y, run.axis, run.begin, run.begin + (run.count - 1) * run.step + 1, run.step);
    }
    f.set_top(0, y);
  }
  void backward(Backward& b) const override {
    Value dx = b.top_grad(0);
    for (const Run& run : runs(b.bottom(0).shape())) {
      dx = run.step == 1 ? pad_with_zeros(dx, run.axis, run.begin, run.size - run.begin - run.count)
                         : run.as_map().gradient(dx);
    }
    b.add_bottom_grad(0, dx);
  }

 private:
  // `count` elements of an axis of `size`.
  struct Run {
    int axis = 0;
    int64_t size = 0, begin = 0, step = 1, count = 0;

    AxisMap as_map() const {
      AxisMap map(axis, size, count);
      for (int64_t i = 0; i < count; ++i) map.pick(begin + i * step);
      return map;
    }
  };

  std::vector<Run> runs(const Shape& shape) const {
    std::vector<Run> all;
    for (const int axis : distinct_axes(p_.axis(), shape)) {
      const int i = static_cast<int>(all.size());
      expect_positive(fmt::format("the size of axis {}", axis), shape[axis]);
      const int64_t size = shape[axis], step = p_.step().empty() ? 1 : std::clamp<int64_t>(p_.step(i), -size, size);
      const int64_t first = step > 0 ? 0 : -1, last = size + first;
      const auto place = [&](int64_t given, int64_t least) {
        return std::clamp(given < 0 ? given + size : given, least, last);
      };
      const int64_t begin = !p_.begin().empty() ? place(p_.begin(i), 0) : step > 0 ? first : last;
      const int64_t end = !p_.end().empty() ? place(p_.end(i), first) : step > 0 ? last : first;
      all.push_back({axis, size, begin, step, (end - begin + step + (step > 0 ? -1 : 1)) / step});
    }
    return all;
  }
  caffe::StridedSliceParameter p_;
};
CORTADO_REGISTER_LAYER(StridedSlice);

// The indices' axes take the place of the one that they pick along. A negative index counts from the end.
class Gather final : public Layer {
 public:
  explicit Gather(const LayerParameter& layer) : p_(layer.gather_param()) {
    if (p_.index().empty() == (layer.bottom_size() < 2)) {
      throw UserError("the indices must come either from index in gather_param, or from a second bottom");
    }
    if (p_.has_shape() && p_.index().empty()) throw UserError("shape is that of the list of index, which is empty");
    listed_shape_ = p_.has_shape() ? Shape(std::vector<int64_t>(p_.shape().dim().begin(), p_.shape().dim().end()))
                    : p_.index_size() == 1 ? Shape{}
                                           : Shape{p_.index_size()};
    for (const int64_t size : p_.shape().dim()) expect_positive("a dim of the shape", size);
    if (listed_shape_.count() != p_.index_size()) {
      throw UserError("index has {} values, which do not fill the shape {}", p_.index_size(),
                      listed_shape_.to_string());
    }
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 2);
    s.expect_tops(1, 1);
    const Shape& shape = s.bottom(0);
    const int axis = shape.canonical_axis(p_.axis());
    for (const int64_t index : p_.index()) {
      if (index >= -shape[axis] && index < shape[axis]) continue;
      throw UserError("index {} is out of range for axis {} of the bottom ({})", index, axis, shape.to_string());
    }
    const Shape& indices = s.num_bottoms() == 2 ? s.bottom(1) : listed_shape_;
    s.set_top(0, shape.sub(0, axis).append(indices).append(shape.sub(axis + 1, shape.rank())));
  }
  void forward(Forward& f) const override {
    const Value x = f.bottom(0);
    const int axis = x.shape().canonical_axis(p_.axis());
    if (p_.index_size() > 1) return f.set_top(0, listed(x.shape()).apply(x));
    const int64_t size = x.shape()[axis];
    if (p_.index_size() == 1) {
      const int64_t index = (p_.index(0) + size) % size;
      return f.set_top(0, slice(x, axis, index, index + 1));
    }
    const Value index = trunc(reshape(exact(f.bottom(1)), {f.bottom(1).shape().count()}));
    const auto length = static_cast<double>(size);
    f.require(greater_equal(index, -length) * less(index, length), index,
              fmt::format("index {{}} is out of range for an axis of {}", size));
    f.set_top(0, gather(x, axis, along(where(less(index, 0), index + length, index), axis, x.shape().rank())));
  }
  void backward(Backward& b) const override {
    if (p_.index_size() <= 1) return Layer::backward(b);
    const Shape& shape = b.bottom(0).shape();
    b.add_bottom_grad(0, listed(shape).gradient(reshape(b.top_grad(0), shape.with(p_.axis(), p_.index_size()))));
  }

 private:
  AxisMap listed(const Shape& shape) const {
    const int64_t size = shape[p_.axis()];
    AxisMap map(shape.canonical_axis(p_.axis()), size, p_.index_size());
    for (const int64_t index : p_.index()) map.pick((index + size) % size);
    return map;
  }
  caffe::GatherParameter p_;
  Shape listed_shape_;
};
CORTADO_REGISTER_LAYER(Gather);

}  // namespace
}  // namespace cortado
