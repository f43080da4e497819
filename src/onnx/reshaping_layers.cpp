// Layers that move elements without changing them.

#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

void reshape(const LayerExport& e) { e.set_top(e.reshape(e.bottom(), e.bottom_dims(), e.top_dims())); }

void split(const LayerExport& e) {
  for (int i = 0; i < e.num_tops(); ++i) e.set_top(e.bottom(), i);
}

void concatenate(const LayerExport& e) {
  const caffe::ConcatParameter& p = e.options().concat_param();
  std::vector<Tensor> pieces(e.num_bottoms());
  for (int i = 0; i < e.num_bottoms(); ++i) pieces[i] = e.bottom(i);
  e.set_top(concat(pieces, p.has_concat_dim() ? p.concat_dim() : e.axis(p.axis())));
}

void cut(const LayerExport& e) {
  const caffe::SliceParameter& p = e.options().slice_param();
  GraphBuilder& g = e.graph();
  const int64_t axis = p.has_slice_dim() ? p.slice_dim() : e.axis(p.axis()), parts = e.num_tops();
  const Dim& whole = e.bottom_dims()[axis];
  const auto boundary = [&](int i) {
    if (i == 0 || i == parts) return i == 0 ? g.ints({0}) : e.size_of(whole);
    if (p.slice_point_size() > 0) return g.ints({p.slice_point(i - 1)});
    if (!whole.is_free()) return g.ints({whole.size() / parts * i});
    return op("Div", {op("Mul", {e.size_of(whole), g.ints({i})}), g.ints({parts})});
  };
  for (int i = 0; i < parts; ++i) {
    const Tensor begin = boundary(i);
    e.set_top(slice(e.bottom(), axis, begin, boundary(i + 1)), i);
  }
}

void crop(const LayerExport& e) {
  const caffe::CropParameter& p = e.options().crop_param();
  const int64_t first = e.axis(p.axis());
  Tensor y = e.bottom();
  for (int64_t axis = first; axis < e.top_shape().rank(); ++axis) {
    const Dim& size = e.top_dims()[axis];
    if (size == e.bottom_dims()[axis]) continue;
    const int64_t offset =
        p.offset_size() == 0 ? 0 : p.offset(p.offset_size() == 1 ? 0 : static_cast<int>(axis - first));
    const Tensor begin = e.graph().ints({offset});
    y = slice(y, axis, begin, size.is_free() ? begin + e.size_of(size) : e.graph().ints({offset + size.size()}));
  }
  e.set_top(y);
}

void tile(const LayerExport& e) {
  Ints repeats(e.bottom_shape().rank(), 1);
  repeats[e.axis(e.options().tile_param().axis())] = e.options().tile_param().tiles();
  e.set_top(op("Tile", {e.bottom(), e.graph().ints(repeats)}));
}

void permute(const LayerExport& e) {
  const auto& given = e.options().permute_param().order();
  Ints order(given.begin(), given.end()), rest = range(0, e.bottom_shape().rank());
  for (const int64_t axis : order) std::erase(rest, axis);
  order.insert(order.end(), rest.begin(), rest.end());
  e.set_top(transpose(e.bottom(), order));
}

void shuffle_channel(const LayerExport& e) {
  const Dims& x = e.bottom_dims();
  const int64_t groups = e.options().shuffle_channel_param().group(), each = x[1].size() / groups;
  const Tensor grouped = e.reshape(e.bottom(), x, {x[0], groups, each, product(x, 2)});
  e.set_top(e.reshape(transpose(grouped, {0, 2, 1, 3}), {x[0], each, groups, product(x, 2)}, e.top_dims()));
}

void batch_reindex(const LayerExport& e) { e.set_top(gather(e.bottom(0), 0, cast(e.bottom(1), Type::kInt64))); }

void filter(const LayerExport& e) {
  const Dims& selector = e.bottom_dims(e.num_tops());
  // The number of rows that stay must be free in what follows.
  if (!selector[0].is_free()) throw UserError("a Filter is exported only in a net whose batch axis is free");
  const Tensor places = op("NonZero", {e.reshape(e.bottom(e.num_tops()), selector, {selector[0]})});
  const Tensor rows = op("Squeeze", {places, e.graph().ints({0})});
  for (int i = 0; i < e.num_tops(); ++i) e.set_top(gather(e.bottom(i), 0, rows), i);
}

}  // namespace

Exporters reshaping_exporters() {
  return {{"BatchReindex", batch_reindex},
          {"Concat", concatenate},
          {"Crop", crop},
          {"Filter", filter},
          {"Flatten", reshape},
          {"Permute", permute},
          {"Reshape", reshape},
          {"ShuffleChannel", shuffle_channel},
          {"Slice", cut},
          {"Split", split},
          {"Tile", tile}};
}

}  // namespace cortado::onnx
