#include "formats/annotations/annotation.h"

#include <cmath>

#include "base/limits.h"
#include "formats/graphs/text_table.h"

namespace cortado {

float checked_coordinate(double value, const Location& place) {
  constexpr double kFarOutside = 1e7;
  if (std::abs(value) <= kFarOutside) return static_cast<float>(value);
  throw UserError(place, "{} is no position in an image", value);
}

Extent checked_size(double height, double width, const Location& place) {
  if (height == 0 || width == 0) return {};
  const auto is_side = [](double side) { return side >= 1 && side <= limits::kMaxImageSide; };
  if (!is_side(height) || !is_side(width)) throw UserError(place, "{}x{} is no size for an image", height, width);
  return {static_cast<int>(std::lround(height)), static_cast<int>(std::lround(width))};
}

ImageAnnotation read_text_annotation(const std::string& path) {
  ImageAnnotation annotation;
  bool within_unit = true, has_fraction = false;
  for (TextTable table(path, 5, "class x1 y1 x2 y2"); table.next();) {
    const int64_t label = table.whole_number(0, "class");
    if (label < 0 || label > kMaxBoxLabel) throw UserError(table.where(), "{} is not the number of a class", label);
    const auto corner = [&](int column) {
      const float number = table.number(column, "corner");
      within_unit = within_unit && number <= 1;
      has_fraction = has_fraction || number != std::floor(number);
      return checked_coordinate(number, table.where());
    };
    annotation.objects.push_back({.name = std::to_string(label),
                                  .pixels = {corner(1), corner(2), corner(3), corner(4)},
                                  .line = table.where().line});
  }
  if (within_unit && has_fraction) {
    throw UserError(Location{path}, "its boxes are in fractions of the image, as in YOLO's files")
        .hint("a line is `class x1 y1 x2 y2`, with the corners in pixels");
  }
  return annotation;
}

}  // namespace cortado
