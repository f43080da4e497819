#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/databases/datum.h"

namespace cortado {

// In fractions of an image's width and height, unless its holder says that they are pixels.
struct BoxCorners {
  float x1 = 0, y1 = 0, x2 = 1, y2 = 1;
  float width() const { return x2 - x1; }
  float height() const { return y2 - y1; }
  bool has_area() const { return x2 > x1 && y2 > y1; }
};

constexpr int kMaxBoxLabel = 1 << 24;  // a blob holds it as a float

struct AnnotatedBox {
  BoxCorners corners;
  int label = 0;
  int instance = 0;  // among the image's boxes of that class
  bool difficult = false;
};

// A record of a database for detection: caffe.AnnotatedDatum, whose pixels are never copied.
struct AnnotatedDatumView {
  DatumView datum;
  bool is_for_detection = false;  // if not, it has only the Datum's label
  std::vector<AnnotatedBox> boxes;
};

// The result points into `record`.
AnnotatedDatumView parse_annotated_datum(std::string_view record);
// Groups the boxes by class, in the order in which the classes first appear, and numbers them anew within each.
std::string serialize_annotated_datum(const AnnotatedDatumView& annotated);

}  // namespace cortado
