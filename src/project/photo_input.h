#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/antialiased_resize.h"

namespace cortado {

// How a pretrained model takes a photo: resized, cropped in the centre to `size`, and normalised.
struct PhotoInput {
  int channels = 3;
  Extent size;
  // One of these two.
  int shorter_side = 0;
  Extent resize;
  Interpolation interpolation = Interpolation::kBilinear;
  bool rgb = true;
  std::vector<float> mean, std_values;  // for pixels of 0 to 255
  float scale = 1;

  // For a net that runs at another size. The crop keeps its share.
  void set_size(Extent extent);
};

// As torchvision's classifiers do, and most that were trained in PyTorch.
PhotoInput imagenet_input(Extent size);

// From timm's config.json or transformers' preprocessor_config.json in the folder; none if it has neither. `size` is
// the model's own, for a file that gives none.
std::optional<PhotoInput> read_input_config(const std::string& folder, Extent size);

}  // namespace cortado
