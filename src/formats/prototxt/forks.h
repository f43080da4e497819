#pragma once

#include <string_view>

namespace cortado {

// Which fork of Caffe a name that Cortado lacks comes from, or "" if that is not known. The answer fits after
// "belongs to": "the SSD fork of Caffe", "NVCaffe".
std::string_view fork_of_layer(std::string_view type);   // "PriorBox", or V1's "CONVOLUTION3D"
std::string_view fork_of_field(std::string_view field);  // "prior_box_param", or an enum value such as "MKLDNN"

}  // namespace cortado
