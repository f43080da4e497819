// Layers that move elements without changing them.

#include <algorithm>

#include "layers/builtin.h"
#include "layers/helpers.h"
#include "layers/joining_layer.h"

namespace cortado {
namespace {

// The same elements in the same order, under the shape that a subclass infers.
class Reshaping : public Layer {
 public:
  void forward(Forward& f) const override { f.set_top(0, f.bottom(0)); }
};

class Reshape final : public Reshaping {
 public:
  explicit Reshape(const LayerParameter& layer) : p_(layer.reshape_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const Shape& x = s.bottom(0);
    const int64_t begin = p_.axis() >= 0 ? p_.axis() : x.rank() + int64_t{p_.axis()} + 1;
    const int64_t end = p_.num_axes() == -1 ? x.rank() : begin + p_.num_axes();
    if (begin < 0 || end < begin || end > x.rank()) {
      throw UserError("axis {} and num_axes {} do not fit the bottom ({})", p_.axis(), p_.num_axes(), x.to_string());
    }

    std::vector<int64_t> dims = x.sub(0, static_cast<int>(begin)).to_vector();
    int inferred = -1;
    for (const int64_t dim : p_.shape().dim()) {
      const int axis = static_cast<int>(dims.size());
      if (dim < -1) throw UserError("a dim is {}, and must be positive, 0 to copy, or -1 to infer", dim);
      if (dim == 0 && axis >= x.rank()) {
        throw UserError("dim 0 copies axis {}, which the bottom ({}) does not have", axis, x.to_string());
      }
      if (dim == -1 && inferred >= 0) throw UserError("only one dim may be -1");
      if (dim == -1) inferred = axis;
      dims.push_back(dim == 0 ? x[axis] : dim == -1 ? 1 : dim);
    }
    Shape top = Shape(dims).append(x.sub(static_cast<int>(end), x.rank()));
    const int64_t known = top.count();
    if (inferred >= 0 ? x.count() % known != 0 : x.count() != known) {
      throw UserError("the bottom ({}) has {} elements, but the new shape needs {}{}", x.to_string(), x.count(),
                      inferred >= 0 ? "a multiple of " : "", known);
    }
    s.set_top(0, inferred >= 0 ? top.with(inferred, x.count() / known) : top);
  }

 private:
  caffe::ReshapeParameter p_;
};
CORTADO_REGISTER_LAYER(Reshape);

class Flatten final : public Reshaping {
 public:
  explicit Flatten(const LayerParameter& layer) : p_(layer.flatten_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const Shape& x = s.bottom(0);
    const int begin = x.canonical_axis(p_.axis()), end = x.canonical_axis(p_.end_axis()) + 1;
    if (end < begin) throw UserError("end_axis {} comes before axis {}", p_.end_axis(), p_.axis());
    s.set_top(0, x.sub(0, begin).append(x.count(begin, end)).append(x.sub(end, x.rank())));
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = p_.axis() > 0}; }

 private:
  caffe::FlattenParameter p_;
};
CORTADO_REGISTER_LAYER(Flatten);

// Nets need none, since any blob may be read many times; this one is for files that spell it out.
class Split final : public Layer {
 public:
  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, -1);
    for (int i = 0; i < s.num_tops(); ++i) s.set_top(i, s.bottom(0));
  }
  void forward(Forward& f) const override {
    for (int i = 0; i < f.num_tops(); ++i) f.set_top(i, f.bottom(0));
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = true}; }
};
CORTADO_REGISTER_LAYER(Split);

// Reads blobs, so that they are not outputs of the net.
class Silence final : public Layer {
 public:
  void infer(Shapes& s) const override {
    s.expect_bottoms(1, -1);
    s.expect_tops(0, 0);
  }
  void forward(Forward& /*f*/) const override {}
  LayerTraits traits() const override { return {.role = LayerTraits::Role::kDiscard}; }
};
CORTADO_REGISTER_LAYER(Silence);

int axis_or_old_name(bool has_axis, int axis, const char* old_name, bool has_old, uint32_t old_axis) {
  if (has_axis && has_old) throw UserError("give either axis or {}, not both", old_name);
  return has_old ? static_cast<int>(std::min<uint32_t>(old_axis, INT32_MAX)) : axis;
}

class Concat final : public JoiningLayer {
 public:
  explicit Concat(const LayerParameter& layer) {
    const caffe::ConcatParameter& p = layer.concat_param();
    axis_ = axis_or_old_name(p.has_axis(), p.axis(), "concat_dim", p.has_concat_dim(), p.concat_dim());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, -1);
    s.expect_tops(1, 1);
    const Shape& first = s.bottom(0);
    const int axis = first.canonical_axis(axis_);
    int64_t size = 0;
    for (int i = 0; i < s.num_bottoms(); ++i) {
      const Shape& piece = s.bottom(i);
      if (piece.rank() != first.rank() || piece.with(axis, first[axis]) != first) {
        throw UserError("bottom {} is {} and bottom 0 is {}, but they may differ only in axis {}", i, piece.to_string(),
                        first.to_string(), axis);
      }
      size += piece[axis];
    }
    s.set_top(0, first.with(axis, size));
  }
  void forward(Forward& f) const override {
    std::vector<Value> pieces(f.num_bottoms());
    for (int i = 0; i < f.num_bottoms(); ++i) pieces[i] = f.bottom(i);
    f.set_top(0, concat(pieces, f.top_shape(0).canonical_axis(axis_)));
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = axis_ > 0}; }

 private:
  int axis_ = 1;
};
CORTADO_REGISTER_LAYER(Concat);

class Slice final : public Layer {
 public:
  explicit Slice(const LayerParameter& layer) {
    const caffe::SliceParameter& p = layer.slice_param();
    axis_ = axis_or_old_name(p.has_axis(), p.axis(), "slice_dim", p.has_slice_dim(), p.slice_dim());
    points_.assign(p.slice_point().begin(), p.slice_point().end());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, -1);
    const int64_t size = s.bottom(0)[axis_];
    const int parts = s.num_tops();
    if (points_.empty() && size % parts != 0) {
      throw UserError("axis {} of the bottom ({}) does not divide into {} equal parts", axis_, s.bottom(0).to_string(),
                      parts)
          .hint("give a slice_point between each two tops");
    }
    if (!points_.empty() && static_cast<int>(points_.size()) != parts - 1) {
      throw UserError("{} tops need {} values of slice_point, not {}", parts, parts - 1, points_.size());
    }
    int64_t begin = 0;
    for (int i = 0; i < parts; ++i) {
      const int64_t end = i == parts - 1 ? size : points_.empty() ? begin + size / parts : points_[i];
      if (end <= begin) throw UserError("the values of slice_point must rise, and lie between 1 and {}", size - 1);
      s.set_top(i, s.bottom(0).with(axis_, end - begin));
      begin = end;
    }
  }
  void forward(Forward& f) const override {
    const int axis = f.top_shape(0).canonical_axis(axis_);
    int64_t begin = 0;
    for (int i = 0; i < f.num_tops(); ++i) {
      const int64_t end = begin + f.top_shape(i)[axis];
      f.set_top(i, slice(f.bottom(0), axis, begin, end));
      begin = end;
    }
  }
  void backward(Backward& b) const override {
    std::vector<Value> pieces(b.num_tops());
    for (int i = 0; i < b.num_tops(); ++i) pieces[i] = b.top_grad(i);
    b.add_bottom_grad(0, concat(pieces, b.top_shape(0).canonical_axis(axis_)));
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = axis_ > 0}; }

 private:
  int axis_ = 1;
  std::vector<int64_t> points_;
};
CORTADO_REGISTER_LAYER(Slice);

// Cuts the first bottom to the sizes of the second, from `axis` on.
class Crop final : public Layer {
 public:
  explicit Crop(const LayerParameter& layer) : p_(layer.crop_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 1);
    const Shape &x = s.bottom(0), &model = s.bottom(1);
    const int first = x.canonical_axis(p_.axis());
    if (model.rank() < x.rank()) {
      throw UserError("bottom 1 ({}) has fewer axes than bottom 0 ({})", model.to_string(), x.to_string());
    }
    if (p_.offset_size() > 1 && p_.offset_size() != x.rank() - first) {
      throw UserError("offset has {} values, but needs one, or one for each of the {} axes from axis {} on",
                      p_.offset_size(), x.rank() - first, first);
    }
    for (int axis = first; axis < x.rank(); ++axis) {
      if (offset(axis - first) + model[axis] > x[axis]) {
        throw UserError("{} elements at offset {} do not fit in axis {} of bottom 0 ({})", model[axis],
                        offset(axis - first), axis, x.to_string());
      }
    }
    s.set_top(0, x.sub(0, first).append(model.sub(first, x.rank())));
  }
  void forward(Forward& f) const override {
    const Shape& top = f.top_shape(0);
    const int first = top.canonical_axis(p_.axis());
    Value y = f.bottom(0);
    for (int axis = first; axis < top.rank(); ++axis) {
      y = slice(y, axis, offset(axis - first), offset(axis - first) + top[axis]);
    }
    f.set_top(0, y);
  }

 private:
  int64_t offset(int i) const { return p_.offset_size() == 0 ? 0 : p_.offset(p_.offset_size() == 1 ? 0 : i); }
  caffe::CropParameter p_;
};
CORTADO_REGISTER_LAYER(Crop);

// Repeats a whole axis: a b a b.
class Tile final : public Layer {
 public:
  explicit Tile(const LayerParameter& layer) : p_(layer.tile_param()) { expect_positive("tiles", p_.tiles()); }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    s.set_top(0, s.bottom(0).with(p_.axis(), s.bottom(0)[p_.axis()] * p_.tiles()));
  }
  void forward(Forward& f) const override {
    const Value x = f.bottom(0);
    if (is_broadcast(f)) return f.set_top(0, broadcast(x, f.top_shape(0)));
    f.set_top(0, broadcast(reshape(x, stacked(f, 1)), stacked(f, p_.tiles())));
  }

 private:
  bool is_broadcast(const Pass& pass) const { return pass.bottom(0).shape()[p_.axis()] == 1; }
  Shape stacked(const Pass& pass, int64_t copies) const {
    const auto [outer, inner] = pass.bottom(0).shape().split_at(p_.axis());
    return {outer.count(), copies, inner.count()};
  }
  caffe::TileParameter p_;
};
CORTADO_REGISTER_LAYER(Tile);

// SSD's reordering of axes. Those that `order` leaves out follow in their old order.
class Permute final : public Layer {
 public:
  explicit Permute(const LayerParameter& layer) : p_(layer.permute_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    std::vector<int64_t> dims;
    for (const int axis : order(s.bottom(0).rank())) dims.push_back(s.bottom(0)[axis]);
    s.set_top(0, Shape(dims));
  }
  void forward(Forward& f) const override { f.set_top(0, permute(f.bottom(0), order(f.top_shape(0).rank()))); }

 private:
  std::vector<int> order(int rank) const {
    std::vector<int> result, rest = axis_range(0, rank);
    for (const uint32_t axis : p_.order()) {
      if (std::erase(rest, static_cast<int>(axis)) == 0) {
        throw UserError("order {} is given twice, or is not one of the bottom's {} axes", axis, rank);
      }
      result.push_back(static_cast<int>(axis));
    }
    result.insert(result.end(), rest.begin(), rest.end());
    return result;
  }
  caffe::PermuteParameter p_;
};
CORTADO_REGISTER_LAYER(Permute);

// YOLOv2's trade of height and width for channels. As in Darknet, it is a true depth-to-space only with `reverse`.
// Without, it undoes that on the bottom's memory, read as if it had the channels and the size of such a result.
class Reorg final : public Layer {
 public:
  explicit Reorg(const LayerParameter& layer)
      : stride_(layer.reorg_param().stride()), reverse_(layer.reorg_param().reverse()) {
    expect_positive("stride", stride_);
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const Shape& x = expect_image(s, 0);
    if (x[1] % stride_ != 0 || x[1] / stride_ % stride_ != 0) {
      throw UserError("the square of the stride of {} must divide the bottom's {} channels", stride_, x[1]);
    }
    if (reverse_) return s.set_top(0, {x[0], x[1] / stride_ / stride_, x[2] * stride_, x[3] * stride_});
    if (x[2] % stride_ != 0 || x[3] % stride_ != 0) {
      throw UserError("the stride of {} must divide the bottom's height and width of {}x{}", stride_, x[2], x[3]);
    }
    s.set_top(0, {x[0], x[1] * stride_ * stride_, x[2] / stride_, x[3] / stride_});
  }
  void forward(Forward& f) const override {
    const Value x = f.bottom(0);
    const int64_t n = x.shape()[0], c = x.shape()[1] / stride_ / stride_, h = x.shape()[2], w = x.shape()[3];
    f.set_top(0, reverse_ ? permute(reshape(x, {n, stride_, stride_, c, h, w}), {0, 3, 4, 1, 5, 2})
                          : permute(reshape(x, {n, c, h, stride_, w, stride_}), {0, 3, 5, 1, 2, 4}));
  }

 private:
  int64_t stride_;
  bool reverse_;
};
CORTADO_REGISTER_LAYER(Reorg);

// ShuffleNet's: takes one channel from each group in turn.
class ShuffleChannel final : public Layer {
 public:
  explicit ShuffleChannel(const LayerParameter& layer) : groups_(layer.shuffle_channel_param().group()) {
    expect_positive("group", groups_);
  }

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    const int64_t channels = expect_axes(s, 0, 2)[1];
    if (channels % groups_ != 0) throw UserError("{} groups do not divide {} channels", groups_, channels);
    s.set_top(0, with_four_axes(s.bottom(0)));
  }
  void forward(Forward& f) const override { f.set_top(0, interleave(f.bottom(0), groups_)); }
  void backward(Backward& b) const override {
    b.add_bottom_grad(0, interleave(b.top_grad(0), b.top_shape(0)[1] / groups_));
  }

 private:
  // A gather keeps the image's layout, which a reshape to five axes would lose.
  static Value interleave(Value x, int64_t groups) {
    const int64_t channels = x.shape()[1];
    std::vector<float> sources(channels);
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t source = c % groups * (channels / groups) + c / groups;
      sources[c] = static_cast<float>(source);
    }
    return gather(x, 1, along(table(x, sources, {channels}), 1, x.shape().rank()));
  }
  int64_t groups_;
};
CORTADO_REGISTER_LAYER(ShuffleChannel);

}  // namespace
}  // namespace cortado
