#pragma once

#include <optional>
#include <string>
#include <vector>

#include "deploy/model.h"

namespace cortado {

// y = x * scale + shift, with a pair for each channel.
struct ChannelAffine {
  std::vector<double> scale, shift;
};

// What the layer does, if it is that: by its traits, in its phase and on this bottom.
std::optional<ChannelAffine> as_channel_affine(const NetLayer& layer, const Shape& bottom,
                                               const std::vector<StoredBlob>& blobs);

// Moves such layers into the weights of a linear layer before them, unless the blob in
// between has another reader, is an output, or is in `kept`.
void fold_normalization(Model& model, const std::vector<std::string>& kept = {});

}  // namespace cortado
