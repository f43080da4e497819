#pragma once

#include <string>
#include <vector>

#include "formats/caffe_fwd.h"
#include "formats/weights/model_file.h"

namespace cortado {

// Whether it is SegNet's BN in LEARN mode, which normalises by each batch in both phases and stores no statistics.
bool lacks_statistics(const caffe::LayerParameter& layer);
// Makes such a layer only scale and shift, for blobs into which statistics have been folded.
void switch_to_folded_statistics(caffe::LayerParameter& layer);
// Makes a layer that stores statistics normalise by them in training too, and leave them as they are. Others stay.
void use_stored_statistics(caffe::LayerParameter& layer);

// Brings the blobs that `weights` has for a BatchNorm layer from NVCaffe 0.15's order into today's. Others stay.
void reorder_batch_norm_blobs(const caffe::LayerParameter& layer, const Weights& weights,
                              std::vector<const StoredBlob*>& blobs);
// Advice for a normalisation layer whose stored number of blobs is that of another fork. Else it is empty.
std::string explain_batch_norm_blobs(const caffe::LayerParameter& layer, size_t stored, size_t wanted);

}  // namespace cortado
