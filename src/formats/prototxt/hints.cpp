#include "formats/prototxt/hints.h"

#include <algorithm>

#include "base/suggest.h"
#include "formats/prototxt/forks.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

std::vector<std::string> field_names(const Descriptor& type) {
  std::vector<std::string> names;
  for (int i = 0; i < type.field_count(); ++i) {
    if (!is_hidden(*type.field(i))) names.emplace_back(type.field(i)->name());
  }
  return names;
}

bool has_field(const Descriptor* type, const std::string& name) {
  const FieldDescriptor* field = type == nullptr ? nullptr : type->FindFieldByName(name);
  return field != nullptr && !is_hidden(*field);
}

// For a field that exists, but not where it stands.
std::string misplacement_hint(const std::string& name, const std::vector<OpenBlock>& blocks) {
  const Descriptor* const type = blocks.back().type;
  if (type == caffe::SolverParameter::descriptor() && has_field(caffe::NetParameter::descriptor(), name)) {
    return "this looks like a net, and a solver is expected: a file that names the net with net: \"FILE\"";
  }
  if (blocks.size() == 1 && has_field(caffe::SolverParameter::descriptor(), name)) {
    return "this looks like a solver, and a net is expected";
  }
  if (type == caffe::LayerParameter::descriptor() && (name == "blobs_lr" || name == "weight_decay")) {
    return "that is the old form, for 'layers'; in a 'layer', write param { lr_mult: 1 decay_mult: 1 } for each blob";
  }
  if (blocks.size() > 1 && has_field(blocks[blocks.size() - 2].type, name)) {
    return fmt::format("is a '}}' missing? '{}' from line {} is still open", blocks.back().name, blocks.back().line);
  }
  if (type == caffe::V1LayerParameter::descriptor() && has_field(caffe::LayerParameter::descriptor(), name)) {
    return "'layers' is the old form, which lacks it; upgrade_net_proto_text rewrites the file with 'layer'";
  }
  if (blocks.size() == 1 && has_field(caffe::LayerParameter::descriptor(), name)) {
    return "it belongs inside a layer; is there a '}' too many before it?";
  }
  std::string homes;
  for (int i = 0; i < type->field_count(); ++i) {
    if (!is_hidden(*type->field(i)) && has_field(type->field(i)->message_type(), name)) {
      homes += fmt::format("{}{} {{ }}", homes.empty() ? "it belongs inside " : " or ", type->field(i)->name());
    }
  }
  return homes;
}

std::string symbol_hint(const Token& found) {
  if (found.is("/") || found.is("%")) return "a comment starts with #, and a path needs quotes";
  if (found.is("=")) return "write a colon, as in name: value";
  if (found.is("`")) return "remove the ``` lines that came with the pasted text; strings take \" or '";
  if (found.is("&")) return "HTML such as &quot; or &nbsp; came with the pasted text; write the character itself";
  if (found.is("$") || found.is("{")) return "if the file is a template, fill in its placeholders";
  if (found.kind == Token::kSymbol && static_cast<unsigned char>(found.text[0]) > '~')
    return "retype it with a plain ASCII character";
  return "";
}

UserError bad_enum_value(const FieldDescriptor& field, const Token& value) {
  const bool v1_type = field.enum_type() == caffe::V1LayerParameter::LayerType_descriptor();
  const std::string_view fork = v1_type ? fork_of_layer(value.text) : fork_of_field(value.text);
  if (!fork.empty()) {
    return UserError("{} {} belongs to {}, and is not supported", field.name(), value.shown(), fork);
  }
  std::vector<std::string> names;
  for (int i = 0; i < field.enum_type()->value_count(); ++i) names.emplace_back(field.enum_type()->value(i)->name());
  std::string hint = did_you_mean_or_list(value.text, names);
  if (value.kind == Token::kString && std::find(names.begin(), names.end(), value.text) != names.end()) {
    hint = "write it without quotes";
  } else if (value.kind == Token::kString && v1_type) {
    hint = "a type in quotes goes with 'layer', and this block is the old 'layers'";
  }
  return UserError("{} is not a value of '{}'", value.shown(), field.name()).hint(hint);
}

}  // namespace

UserError unknown_field(const std::string& name, const std::vector<OpenBlock>& blocks) {
  const std::string shown = Token{Token::kWord, name}.shown();
  const std::string inside = blocks.size() == 1 ? "" : fmt::format(" in '{}'", blocks.back().name);
  if (const std::string_view fork = fork_of_field(name); !fork.empty()) {
    return UserError("the field {}{} belongs to {}, and is not supported", shown, inside, fork);
  }
  std::string hint = misplacement_hint(name, blocks);
  if (hint.empty()) hint = did_you_mean(name, field_names(*blocks.back().type));
  if (hint.empty()) hint = "BVLC Caffe has no such field either; the file may be written for a fork";
  return UserError("unknown field {}{}", shown, inside).hint(hint);
}

UserError bad_value(const FieldDescriptor& field, const Token& value) {
  const bool is_text = value.kind == Token::kWord || value.kind == Token::kString;
  const char* wanted = "a whole number";
  std::string hint = value.kind == Token::kString ? "write it without quotes" : symbol_hint(value);
  if (value.is_number() && value.text.starts_with('0') && value.text.find_first_of("123456789") < value.text.find('.'))
    hint = "a leading 0 makes a number octal";
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_ENUM:
      if (is_text) return bad_enum_value(field, value);
      wanted = "a name";
      break;
    case FieldDescriptor::CPPTYPE_STRING:
      wanted = "a string in quotes";
      if (field.containing_type() == caffe::LayerParameter::descriptor() && field.name() == "type" && is_text) {
        hint = "in a 'layer', write it like type: \"Convolution\"; a type without quotes goes with the old 'layers'";
      }
      break;
    case FieldDescriptor::CPPTYPE_MESSAGE:
      wanted = "a block in { }";
      hint = field.name() == "param" && value.kind == Token::kString ? "write param { name: \"...\" }" : "";
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      wanted = "true or false";
      if (value.text == "TRUE" || value.text == "FALSE") hint = "write it in lower case";
      break;
    case FieldDescriptor::CPPTYPE_FLOAT:
    case FieldDescriptor::CPPTYPE_DOUBLE:
      wanted = "a number within the range of a float";
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      wanted = "a whole number from 0 to 4294967295";
      break;
    case FieldDescriptor::CPPTYPE_INT32:
      wanted = "a whole number between -2147483648 and 2147483647";
      break;
    default:
      break;
  }
  return UserError("'{}' takes {}, but here is {}", field.name(), wanted, value.shown()).hint(hint);
}

UserError unexpected(const Token& found, const std::string& expected) {
  std::string hint = symbol_hint(found);
  if (found.is_number()) {
    hint = "numbers take a decimal point and no separators; several go in [ ]; pasted line numbers must go";
  }
  if (found.is("}")) hint = "is there a '}' too many?";
  return UserError("expected {}, but here is {}", expected, found.shown()).hint(hint);
}

}  // namespace cortado
