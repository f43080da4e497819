#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "base/limits.h"
#include "data/transform.h"
#include "formats/prototxt/source_map.h"
#include "layers/builtin.h"

namespace cortado {

// Checks a layer's fields, each named by its path.
class FieldChecker {
 public:
  FieldChecker(const LayerParameter& layer, std::string block) : layer_(layer), block_(std::move(block)) {}

  void require(bool holds, const std::string& field, const std::string& complaint) const {
    const std::string path = block_ + "." + field;
    if (!holds) throw UserError(where(layer_, path), "{} {}", path, complaint);
  }
  template <typename T>
  T between(T value, const std::string& field, std::type_identity_t<T> least, std::type_identity_t<T> most) const {
    require(value >= least && value <= most, field,
            fmt::format("is {}, but must be from {} to {}", value, least, most));
    return value;
  }
  int side(uint32_t value, const std::string& field) const {
    return static_cast<int>(between(value, field, 0, limits::kMaxImageSide));
  }
  // From PREFIX_height and PREFIX_width.
  Extent extent(uint32_t height, uint32_t width, const std::string& prefix) const {
    require(height > 0 || width == 0, prefix + "_width", "needs " + prefix + "_height too");
    require(width > 0 || height == 0, prefix + "_height", "needs " + prefix + "_width too");
    require(int64_t{side(height, prefix + "_height")} * side(width, prefix + "_width") <= limits::kMaxImagePixels,
            prefix + "_height", fmt::format("times the width is more than {} pixels", limits::kMaxImagePixels));
    return {static_cast<int>(height), static_cast<int>(width)};
  }
  template <typename Parameter>
  RectangleRange rectangles(const Parameter& p, const std::string& field) const {
    const float min_area = between(p.min_area(), field + ".min_area", 0, 1);
    const float min_aspect = between(p.min_aspect(), field + ".min_aspect", 0.001F, 1000);
    return {min_area, between(p.max_area(), field + ".max_area", min_area, 1), min_aspect,
            between(p.max_aspect(), field + ".max_aspect", min_aspect, 1000)};
  }

 private:
  const LayerParameter& layer_;
  std::string block_;
};

}  // namespace cortado
