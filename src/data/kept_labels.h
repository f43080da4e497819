#pragma once

#include <string>
#include <string_view>

#include "formats/images/image.h"

// A label image loses its classes when it is made gray, cut to 8 bits or resized as a picture is. A converter cannot
// know whether a file is one, since only the net that reads the database will tell. So a gray record holds the pixels
// that Caffe would store, and beside them a small PNG if the file could be a label image with other values.
namespace cortado {

struct KeptLabels {
  std::string png;           // empty if the gray pixels are enough
  bool has_classes = false;  // otherwise it is in colour, so that a reader of classes refuses it as such
};

// `gray` is the decoded file, and `extent` the size of the record.
KeptLabels labels_to_keep(std::string_view file, const Image& gray, Extent extent);

}  // namespace cortado
