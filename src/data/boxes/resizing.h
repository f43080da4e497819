#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/pixels.h"
#include "formats/databases/annotated_datum.h"

// SSD's resize_param, for AnnotatedData and for prediction.
namespace cortado {

// In fractions of the image.
BoxCorners corners_of(const Window& window, Extent image);

// OpenCV's filters.
enum class ResizeFilter : uint8_t { kLinear, kArea, kNearest, kCubic, kLanczos };

struct Resizing {
  enum class Fit : uint8_t { kStretch, kCover, kInside };
  enum class Border : uint8_t { kConstant, kMirrored, kRepeated };

  Extent target;
  Fit fit = Fit::kStretch;
  Border border = Border::kConstant;  // around an image that is fitted inside
  std::vector<float> border_values;   // none, one, or one for each channel
  std::vector<ResizeFilter> filters;  // to choose from; not empty

  // With the first filter: "resize it to 300x300 (cubic)".
  std::string describe() const;

  Extent result(Extent image) const;
  // Where the image lies in the result.
  Window place(Extent image) const;
  // From fractions of the image to fractions of the result, and back. Both go by sizes that are not rounded.
  BoxCorners move(const BoxCorners& box, Extent image) const;
  BoxCorners move_back(const BoxCorners& box, Extent image) const;
};

// A rectangle that shows pixels in a part of it, and one colour everywhere else.
struct Scene {
  Extent extent;
  Pixels<const uint8_t> pixels;  // interleaved; may be empty
  int top = 0, left = 0;         // of the pixels
  std::vector<float> backdrop;   // none for 0, one, or one for each channel
};

// Fills an interleaved `to`. The cost follows the pixels, however large the backdrop is. kNearest gives OpenCV's bytes,
// and so does kLinear without a backdrop; the others may round a byte the other way.
void resample(const Scene& scene, ResizeFilter filter, const Pixels<uint8_t>& to);

// Gives `out` the size resizing.result(scene.extent).
void resize_scene(const Resizing& resizing, const Scene& scene, ResizeFilter filter, Image& out);

}  // namespace cortado
