#pragma once

#include <string>

#include "formats/caffe_fwd.h"

namespace cortado {

// As to_prototxt, but with each layer on one line.
std::string to_compact_prototxt(const caffe::NetParameter& net);

}  // namespace cortado
