#include "deploy/detections.h"

#include <algorithm>
#include <functional>

namespace cortado {

std::vector<DetectedObject> detected_objects(const StoredBlob& detections, int64_t sample, const ImageFraming& framing,
                                             float least_score) {
  enum Column : uint8_t { kImage, kLabel, kScore, kX1, kY1, kX2, kY2, kColumns };
  const BoxCorners& seen = framing.seen;
  const auto across = [&](float x) {
    return std::clamp(seen.x1 + x * seen.width(), 0.F, 1.F) * static_cast<float>(framing.image.width);
  };
  const auto down = [&](float y) {
    return std::clamp(seen.y1 + y * seen.height(), 0.F, 1.F) * static_cast<float>(framing.image.height);
  };
  std::vector<DetectedObject> objects;
  for (size_t at = 0; at + kColumns <= detections.data.size(); at += kColumns) {
    const float* row = &detections.data[at];
    if (row[kImage] != static_cast<float>(sample) || row[kLabel] < 0 || row[kScore] < least_score) continue;
    const BoxCorners pixels{across(row[kX1]), down(row[kY1]), across(row[kX2]), down(row[kY2])};
    if (pixels.has_area()) objects.push_back({static_cast<int>(row[kLabel]), row[kScore], pixels});
  }
  std::ranges::stable_sort(objects, std::greater(), &DetectedObject::score);
  return objects;
}

}  // namespace cortado
