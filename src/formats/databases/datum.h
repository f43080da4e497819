#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cortado {

// A record of a database: caffe.Datum, read and written by hand so that its pixels are never copied.
struct DatumView {
  int channels = 0, height = 0, width = 0;
  int label = 0;
  bool encoded = false;       // `data` is an image file, and the sizes above mean nothing
  std::string_view data;      // C x H x W bytes
  std::vector<float> floats;  // used if there are no bytes
  // A PNG of the same size, for a reader that takes the record for class labels. Caffe skips this field.
  std::string_view label_file;
};

// The result points into `record`. Refuses what is no Datum, and one whose values do not fill its sizes.
DatumView parse_datum(std::string_view record);
std::string serialize_datum(const DatumView& datum);

}  // namespace cortado
