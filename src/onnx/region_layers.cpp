// Pooling over regions. Those that ONNX has no operator for are exported from their calls.

#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

void roi_pooling(const LayerExport& e) {
  const caffe::ROIPoolingParameter& p = e.options().roi_pooling_param();
  Tensor regions = e.reshape(e.bottom(1), e.bottom_dims(1), sub(e.bottom_dims(1), 0, 2));
  if (p.pad_ratio() != 0) {
    const Tensor first = slice(regions, 1, 1, 3), last = slice(regions, 1, 3, 5);
    const Tensor pad = (last - first + 1) * p.pad_ratio();
    regions = concat({slice(regions, 1, 0, 1), first - pad, last + pad}, 1);
  }
  e.set_top(op("MaxRoiPool", {e.bottom(0), regions},
               {{"pooled_shape", Ints{p.pooled_h(), p.pooled_w()}}, {"spatial_scale", p.spatial_scale()}}));
}

}  // namespace

Exporters region_exporters() { return {{"ROIPooling", roi_pooling}}; }

}  // namespace cortado::onnx
