#pragma once

#include <string>
#include <vector>

#include "cortado/error.h"
#include "formats/prototxt/lexer.h"

namespace google::protobuf {
class Descriptor;
class FieldDescriptor;
}  // namespace google::protobuf

// The prototxt parser's messages for what it did not expect. They have no place yet; the parser adds it.
namespace cortado {

// A `{` that is not yet closed, or the file itself.
struct OpenBlock {
  const google::protobuf::Descriptor* type = nullptr;
  std::string name;  // of its field; empty for the file
  int line = 0;
};

// Fields that only Cortado itself sets, and that a prototxt cannot name.
bool is_hidden(const google::protobuf::FieldDescriptor& field);

// `blocks` runs from the file to the block that lacks the field.
UserError unknown_field(const std::string& name, const std::vector<OpenBlock>& blocks);
UserError bad_value(const google::protobuf::FieldDescriptor& field, const Token& value);
UserError unexpected(const Token& found, const std::string& expected);

}  // namespace cortado
