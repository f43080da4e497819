#pragma once

#include <string>
#include <vector>

#include "formats/databases/annotated_datum.h"
#include "formats/images/image.h"

namespace cortado {

struct CaptionedBox {
  BoxCorners pixels;
  int label = 0;  // chooses the colour
  std::string caption;
};

// The picture in colour, with earlier boxes on top of later ones. Captions are drawn in capitals, and a character that
// is not ASCII as a question mark.
Image draw_boxes(const Image& picture, const std::vector<CaptionedBox>& boxes);

}  // namespace cortado
