#pragma once

#include "net/net.h"

// NetOptions' shapes, batch size and fed inputs, as rewrites of the layers that they concern.
namespace cortado {

// Refuses a name in `options.shapes` that is the top of no data layer, in any phase.
void check_shape_names(const caffe::NetParameter& net, const NetOptions& options);

// A data layer that shapes stand in for becomes an Input layer, and so does a MemoryData layer that is fed.
void apply_overrides(caffe::LayerParameter& layer, const NetOptions& options);

}  // namespace cortado
