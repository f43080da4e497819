#pragma once

#include <cstdint>
#include <vector>

#include "formats/databases/annotated_datum.h"
#include "formats/images/image.h"
#include "formats/weights/stored_blob.h"

namespace cortado {

// What a net's input shows of an image.
struct ImageFraming {
  Extent image;
  BoxCorners seen;  // in fractions of the image; it reaches beyond them where the image was padded
};

struct DetectedObject {
  int label = 0;
  float score = 0;
  BoxCorners pixels;
};

// The objects of one sample in a blob of detections, the best first. Their boxes are clipped to the image, and one
// that lies outside it is left out.
std::vector<DetectedObject> detected_objects(const StoredBlob& detections, int64_t sample, const ImageFraming& framing,
                                             float least_score);

}  // namespace cortado
