#pragma once

#include <string>
#include <vector>

#include "data/image_samples.h"
#include "deploy/detections.h"
#include "deploy/predictor.h"

namespace cortado {

// Neighbours in a list of image files, ready for one pass.
struct ImageBatch {
  std::vector<std::string> paths;
  std::vector<ImageFraming> framings;  // of each
  // A net that cannot change its batch size gets more rows than there are images.
  HostTensor tensor;
};

// Decodes and preprocesses image files for a net with one input. A batch ends early where the size changes. No thread
// holds more than one image at its full size.
class ImageBatcher {
 public:
  ImageBatcher(Predictor& predictor, std::vector<std::string> paths);

  bool done() const { return next_path_ == paths_.size(); }
  ImageBatch next();
  // A file's image: whole, or else as much of it as the net sees.
  Image picture(const std::string& path, bool whole) const;

 private:
  // The size at which the file goes into the net.
  Extent input_extent(const std::string& path);
  // The size of an image before it is cropped, if nothing else fixes it.
  Extent scaled(Extent image) const;
  Pixels<const uint8_t> decode(ImageDecoder& decoder, Extent input, DecodeBuffers& buffers,
                               ImageFraming& framing) const;

  Predictor& predictor_;
  Shape shape_;
  Preprocessing steps_;
  std::vector<std::string> paths_;
  size_t next_path_ = 0;
};

// An array for the input, of the shape that the exported model takes, through the same preprocessing.
HostTensor preprocess_array(const NetInput& input, const StoredBlob& array);

}  // namespace cortado
