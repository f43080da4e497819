#include "formats/prototxt/outline.h"

#include <fmt/core.h>

#include <algorithm>

#include "formats/prototxt/forks.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::Tokenizer;

bool opens(const Token& token) { return token.is("{") || token.is("<"); }
bool closes(const Token& token) { return token.is("}") || token.is(">"); }

void note_label(OpenBlock& block, std::string_view field, const Token& value) {
  if (value.kind != Token::kString) return;
  if (field == "name" && block.layer_name.empty()) block.layer_name = value.text;
  if (field == "type" && block.layer_type.empty()) block.layer_type = value.text;
}

}  // namespace

std::string Token::shown() const {
  if (kind == kEnd) return "the end of the file";
  if (kind == kSymbol && (text[0] < ' ' || text[0] > '~'))
    return fmt::format("the byte 0x{:02X}", static_cast<unsigned char>(text[0]));
  constexpr size_t kLongest = 80;
  const std::string cut = text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
  return kind == kString ? fmt::format("\"{}\"", cut) : fmt::format("'{}'", cut);
}

bool is_hidden(const FieldDescriptor& field) {
  return field.message_type() == caffe::SourceMap::descriptor() ||
         field.message_type() == caffe::ModelHeader::descriptor();
}

bool is_layer(const Descriptor* type) {
  return type == caffe::LayerParameter::descriptor() || type == caffe::V1LayerParameter::descriptor() ||
         type == caffe::V0LayerParameter::descriptor();
}

Outline::Outline(std::string_view text, const Descriptor* type)
    : stream_(text.data(), static_cast<int>(text.size())), tokenizer_(&stream_, &errors_), blocks_{{type}} {
  tokenizer_.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  tokenizer_.set_allow_f_after_float(true);
  tokenizer_.Next();
  take_token();
}

void Outline::take_token() {
  const Tokenizer::Token& token = tokenizer_.current();
  last_ = std::exchange(next_, {Token::kWord, token.text, token.line + 1, token.column + 1, token.end_column + 1});
  if (token.type == Tokenizer::TYPE_END) next_.kind = Token::kEnd;
  if (token.type == Tokenizer::TYPE_SYMBOL) next_.kind = Token::kSymbol;
  if (token.type == Tokenizer::TYPE_STRING) {
    const bool is_closed = token.text.size() > 1 && token.text.back() == token.text.front();
    next_.kind = is_closed ? Token::kString : Token::kUnclosedString;
    next_.text = token.text.substr(1, token.text.size() - (is_closed ? 2 : 1));
  }
  tokenizer_.Next();
  const bool is_word =
      token.type != Tokenizer::TYPE_END && token.type != Tokenizer::TYPE_SYMBOL && token.type != Tokenizer::TYPE_STRING;
  if (next_.is("-") && is_word) {
    next_ = {Token::kWord, "-" + token.text, next_.line, next_.column, token.end_column + 1};
    tokenizer_.Next();
  }
}

std::optional<int> Outline::line_of_first_use() const {
  for (const auto& [field, line] : blocks_.back().single_fields) {
    if (field->name() == next_.text) return line;
  }
  return std::nullopt;
}

bool Outline::accept_name() {
  if (closes(next_) && blocks_.size() > 1) {
    blocks_.pop_back();
    expected_ = blocks_.back().in_list ? Expected::kValue : Expected::kName;
    return true;
  }
  // Strings that follow each other are joined.
  if (next_.is(",") || next_.is(";") || (next_.kind == Token::kString && last_.kind == Token::kString)) return true;
  OpenBlock& block = blocks_.back();
  const FieldDescriptor* field = next_.kind == Token::kWord ? block.type->FindFieldByName(next_.text) : nullptr;
  if (field == nullptr || is_hidden(*field) || line_of_first_use()) return false;
  if (!field->is_repeated()) block.single_fields.emplace_back(field, next_.line);
  block.field = field;
  expected_ = Expected::kColon;
  return true;
}

void Outline::accept_value() {
  OpenBlock& block = blocks_.back();
  if (next_.is("[") || next_.is("]")) block.in_list = next_.is("[");
  expected_ = block.in_list || next_.is(":") ? Expected::kValue : Expected::kName;
  note_label(block, block.field->name(), next_);
  if (opens(next_)) {
    blocks_.push_back({block.field->message_type(), std::string(block.field->name()), next_.line});
    expected_ = Expected::kName;
  }
}

bool Outline::advance() {
  if (next_.kind == Token::kEnd || next_.kind == Token::kUnclosedString) return false;
  if (expected_ == Expected::kName) {
    if (!accept_name()) return false;
  } else {
    if (opens(next_) && blocks_.back().field->message_type() == nullptr) return false;
    accept_value();
  }
  take_token();
  return true;
}

std::string Outline::describe_layer() && {
  const auto layer =
      std::find_if(blocks_.rbegin(), blocks_.rend(), [](const auto& each) { return is_layer(each.type); });
  if (layer == blocks_.rend()) return "";
  std::string key;
  for (auto depth = layer - blocks_.rbegin(); depth >= 0 && next_.kind != Token::kEnd; take_token()) {
    depth += opens(next_) ? 1 : closes(next_) ? -1 : 0;
    if (depth == 0) note_label(*layer, key, next_);
    if (!next_.is(":")) key = next_.text;
  }
  std::string description = layer->layer_name.empty() ? "" : "layer " + Token{Token::kWord, layer->layer_name}.shown();
  if (!fork_of_layer(layer->layer_type).empty())
    description += fmt::format("{} of type {}", description.empty() ? "a layer" : "", layer->layer_type);
  return description;
}

}  // namespace cortado
