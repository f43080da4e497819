// Layers that move elements without changing them.

#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

void tile(const LayerExport& e) {
  Ints repeats(e.bottom_shape().rank(), 1);
  repeats[e.axis(e.options().tile_param().axis())] = e.options().tile_param().tiles();
  e.set_top(op("Tile", {e.bottom(), e.graph().ints(repeats)}));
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
  e.state().drops_rows = true;
  const Tensor places = op("NonZero", {e.reshape(e.bottom(e.num_tops()), selector, {selector[0]})});
  const Tensor rows = op("Squeeze", {places, e.graph().ints({0})});
  for (int i = 0; i < e.num_tops(); ++i) e.set_top(gather(e.bottom(i), 0, rows), i);
}

}  // namespace

Exporters reshaping_exporters() {
  return {{"BatchReindex", batch_reindex}, {"Filter", filter}, {"ShuffleChannel", shuffle_channel}, {"Tile", tile}};
}

}  // namespace cortado::onnx
