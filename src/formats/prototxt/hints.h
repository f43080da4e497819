#pragma once

#include <string>
#include <vector>

#include "cortado/error.h"
#include "formats/prototxt/outline.h"

// The messages for mistakes in a prototxt. They have no place yet; the parser adds it.
namespace cortado {

// `blocks` runs from the file to the block that lacks the field.
UserError unknown_field(const std::string& name, const std::vector<OpenBlock>& blocks);
UserError bad_value(const google::protobuf::FieldDescriptor& field, const Token& value);
UserError unexpected(const Token& found, const std::string& expected);

}  // namespace cortado
