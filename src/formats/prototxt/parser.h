#pragma once

#include <string>
#include <string_view>

#include "formats/caffe_fwd.h"

namespace cortado {

// Fills an empty message of the schema, and its source maps, from decoded text. Nothing is upgraded.
// The grammar and the parser are those of Protocol Buffers' text format.
void parse_prototxt(std::string_view text, const std::string& file, google::protobuf::Message& message);

}  // namespace cortado
