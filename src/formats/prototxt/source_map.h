#pragma once

#include <string_view>

#include "cortado/error.h"
#include "formats/caffe_fwd.h"

namespace cortado {

// Where a field stood in the user's file: where(layer, "bottom", 1), where(layer, "convolution_param.stride").
// `index` picks from the first repeated field of the path; "input_param.shape[1].dim[2]" spells indices out.
// A field that the file does not give falls back to the nearest block around it, and at last to the file.
// A message that was made by code has no place, and gives an empty Location.
Location where(const caffe::LayerParameter& layer, std::string_view field_path = "", int index = 0);
Location where(const caffe::NetParameter& net, std::string_view field_path = "", int index = 0);
Location where(const caffe::SolverParameter& solver, std::string_view field_path = "", int index = 0);

// The line of a field that the command line gave, whose place is then "--set".
constexpr int kLineOfOverride = -1;

// Removes the maps from a message and all that it holds, before it is written or compared.
void clear_source_maps(google::protobuf::Message& message);

}  // namespace cortado
