#pragma once

#include <optional>

#include "data/boxes/box_transform.h"
#include "formats/caffe_fwd.h"

// The fields that the SSD fork adds to transform_param, and its samplers.
namespace cortado {

std::optional<Resizing> read_resizing(const caffe::LayerParameter& layer);
// The inverse, with the first filter only.
void write_resizing(const Resizing& resizing, caffe::LayerParameter& layer);
BoxTransform read_box_transform(const caffe::LayerParameter& layer);

// For the other layers that read images.
void refuse_box_fields(const caffe::LayerParameter& layer);

}  // namespace cortado
