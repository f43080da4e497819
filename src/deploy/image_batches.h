#pragma once

#include <string>
#include <vector>

#include "deploy/predictor.h"

namespace cortado {

// Neighbours in a list of image files, ready for one pass.
struct ImageBatch {
  std::vector<std::string> paths;
  // What the net sees of each: the whole image, or the crop if there is one.
  std::vector<Image> pictures;
  // A net that cannot change its batch size gets more rows than there are images.
  HostTensor tensor;
};

// Decodes and preprocesses image files for a net with one input. A batch ends early where the size changes.
class ImageBatcher {
 public:
  ImageBatcher(Predictor& predictor, std::vector<std::string> paths);

  bool done() const { return next_path_ == paths_.size() && waiting_.empty(); }
  ImageBatch next();

 private:
  void decode_up_to(size_t count);
  // The size to resize an image to, and that of the blob.
  std::pair<Extent, Extent> sizes_for(Extent image);

  Predictor& predictor_;
  Shape shape_;
  Preprocessing steps_;
  std::vector<std::string> paths_;
  size_t next_path_ = 0;
  std::vector<Image> waiting_;  // the images just before next_path_
};

// An array for the input, of the shape that the exported model takes, through the same preprocessing.
HostTensor preprocess_array(const NetInput& input, const StoredBlob& array);

}  // namespace cortado
