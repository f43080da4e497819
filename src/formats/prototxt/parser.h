#pragma once

#include <string>
#include <string_view>

#include "formats/caffe_fwd.h"

namespace cortado {

// Fills an empty message of the schema, and its source maps, from decoded text. Nothing is upgraded.
//
// The grammar is Protocol Buffers' text format. That library's own parser is not used because its errors are bare
// sentences that change between releases, which leaves nothing to build a layer's name or a hint from.
void parse_prototxt(std::string_view text, const std::string& file, google::protobuf::Message& message);

}  // namespace cortado
