#include "formats/prototxt/parser.h"

#include <cfloat>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/limits.h"
#include "formats/prototxt/forks.h"
#include "formats/prototxt/hints.h"
#include "formats/prototxt/lexer.h"
#include "formats/prototxt/reflection.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Decimal, hexadecimal after 0x, or octal after 0.
std::optional<int64_t> to_integer(std::string_view word, int64_t least, int64_t most) {
  const bool negative = word.starts_with('-');
  word.remove_prefix(negative ? 1 : 0);
  const int base = word.starts_with("0x") || word.starts_with("0X") ? 16 : word.starts_with('0') ? 8 : 10;
  word.remove_prefix(base == 16 ? 2 : 0);
  uint64_t size = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), size, base);
  if (error != std::errc() || end != word.data() + word.size() || size > INT64_MAX) return std::nullopt;
  const int64_t value = negative ? -static_cast<int64_t>(size) : static_cast<int64_t>(size);
  return value >= least && value <= most ? std::optional(value) : std::nullopt;
}

std::optional<double> to_real(std::string_view word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  const std::string_view suffix = word.substr(end - word.data());
  if (error != std::errc() || !(suffix.empty() || suffix == "f" || suffix == "F")) return std::nullopt;
  // FLT_MAX is printed rounded up, so a little more must pass.
  if (std::isfinite(value) && std::abs(value) > FLT_MAX * 1.00001) return std::nullopt;
  return value;
}

std::optional<Scalar> to_scalar(const FieldDescriptor& field, const Token& token) {
  const std::string& text = token.text;
  const bool wants_string = field.cpp_type() == FieldDescriptor::CPPTYPE_STRING;
  if (token.kind != (wants_string ? Token::kString : Token::kWord)) return std::nullopt;
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_STRING:
      return text;
    case FieldDescriptor::CPPTYPE_FLOAT:
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return to_real(text);
    case FieldDescriptor::CPPTYPE_BOOL:
      if (text == "true" || text == "True" || text == "TRUE" || text == "t") return int64_t{1};
      if (text == "false" || text == "False" || text == "FALSE" || text == "f") return int64_t{0};
      return to_integer(text, 0, 1);
    case FieldDescriptor::CPPTYPE_ENUM: {
      const std::optional<int64_t> number = to_integer(text, 0, INT32_MAX);
      const auto* value = number ? field.enum_type()->FindValueByNumber(static_cast<int>(*number))
                                 : field.enum_type()->FindValueByName(text);
      if (value == nullptr) return std::nullopt;
      return int64_t{value->number()};
    }
    case FieldDescriptor::CPPTYPE_INT32:
      return to_integer(text, INT32_MIN, INT32_MAX);
    case FieldDescriptor::CPPTYPE_UINT32:
      return to_integer(text, 0, UINT32_MAX);
    case FieldDescriptor::CPPTYPE_UINT64:
      return to_integer(text, 0, INT64_MAX);
    default:
      return to_integer(text, INT64_MIN, INT64_MAX);
  }
}

bool is_layer(const Descriptor* type) {
  return type == caffe::LayerParameter::descriptor() || type == caffe::V1LayerParameter::descriptor() ||
         type == caffe::V0LayerParameter::descriptor();
}

// Names a layer in a message. Its name may stand after the mistake, so this reads ahead from just inside its `{`.
std::string describe_layer(PrototxtLexer lexer) {
  Token name, type, key;
  try {
    for (int depth = 0; depth >= 0 && depth <= limits::kMaxPrototxtNesting;) {
      Token token = lexer.next();
      if (token.kind == Token::kEnd) break;
      if (token.is(":")) continue;
      depth += token.is("{") || token.is("<") ? 1 : token.is("}") || token.is(">") ? -1 : 0;
      if (depth == 0 && key.kind == Token::kWord && token.kind == Token::kString) {
        if (key.text == "name" && name.text.empty()) name = token;
        if (key.text == "type" && type.text.empty()) type = token;
      }
      key = std::move(token);
    }
  } catch (const UserError&) {
    // What was found before the bad string will do.
  }
  std::string description = name.text.empty() ? "" : "layer " + Token{Token::kWord, name.text}.shown();
  if (!fork_of_layer(type.text).empty()) {
    description += fmt::format("{} of type {}", description.empty() ? "a layer" : "", type.text);
  }
  return description;
}

class Parser {
 public:
  Parser(std::string_view text, const std::string& file) : file_(file), lexer_(text, file) {}

  void parse_file(Message& message) {
    try {
      blocks_.push_back({message.GetDescriptor()});
      advance();
      parse_fields(message, start_map(message, {}, Token{}), "");
    } catch (const UserError& error) {
      const UserError placed = error.at(place_of(token_));
      const std::string layer = layer_start_ ? describe_layer(*layer_start_) : "";
      throw layer.empty() ? placed : placed.within(layer);
    }
  }

 private:
  // Where positions are recorded: in the map of the nearest message that has one, under a path from there.
  struct Scope {
    caffe::SourceMap* map = nullptr;
    std::string prefix;
  };

  Location place_of(const Token& token) const { return {file_, token.line, token.column}; }
  void advance() { token_ = lexer_.next(); }
  bool accept(std::string_view symbol) {
    if (!token_.is(symbol)) return false;
    advance();
    return true;
  }

  static void record(caffe::SourceMap* map, const std::string& path, const Token& token) {
    if (map == nullptr) return;
    caffe::SourceMap::Entry& entry = *map->add_entry();
    entry.set_path(path);
    entry.set_line(token.line);
    entry.set_column(token.column);
  }

  Scope start_map(Message& message, Scope outer, const Token& start) const {
    if (message.GetDescriptor() == caffe::BlobProto::descriptor()) return {};
    const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName("source_map");
    if (field == nullptr) return outer;
    auto* map = static_cast<caffe::SourceMap*>(message.GetReflection()->MutableMessage(&message, field));
    map->set_file(file_);
    record(map, "", start);
    return {map, ""};
  }

  // Up to the symbol `close`, or the end of the file if that is empty.
  void parse_fields(Message& message, const Scope& scope, std::string_view close) {
    while (close.empty() ? token_.kind != Token::kEnd : !token_.is(close)) {
      if (token_.kind == Token::kEnd) {
        throw UserError(Location{file_, blocks_.back().line}, "'{}' opens here and is never closed",
                        blocks_.back().name)
            .hint(fmt::format("a '{}' is missing, or the file is cut short", close));
      }
      parse_field(message, scope);
      if (!accept(",")) accept(";");
    }
    const Descriptor& type = *message.GetDescriptor();
    for (int i = 0; i < type.field_count(); ++i) {
      if (type.field(i)->is_required() && !message.GetReflection()->HasField(message, type.field(i))) {
        throw UserError("'{}' needs the field '{}'", blocks_.back().name, type.field(i)->name());
      }
    }
  }

  void parse_field(Message& message, const Scope& scope) {
    const Token name = token_;
    if (name.kind != Token::kWord || name.is_number()) throw unexpected(name, "a field's name");
    const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName(name.text);
    if (field == nullptr || is_hidden(*field)) throw unknown_field(name.text, blocks_);
    if (!field->is_repeated() && message.GetReflection()->HasField(message, field)) {
      throw UserError("'{}' is given twice", name.text).hint(first_use_hint(scope, name.text));
    }
    advance();
    if (!accept(":") && field->message_type() == nullptr) {
      throw unexpected(token_, fmt::format("':' after '{}'", name.text));
    }
    if (!field->is_repeated() || !accept("[")) {
      parse_value(message, *field, scope, name);
    } else if (!accept("]")) {
      do {
        parse_value(message, *field, scope, Token(token_));
      } while (accept(","));
      if (!accept("]")) throw unexpected(token_, "',' or ']'");
    }
  }

  static std::string first_use_hint(const Scope& scope, const std::string& name) {
    if (scope.map == nullptr) return "";
    for (const auto& entry : scope.map->entry()) {
      if (entry.path() == scope.prefix + name) return fmt::format("keep this one or the one on line {}", entry.line());
    }
    return "";
  }

  void parse_value(Message& message, const FieldDescriptor& field, const Scope& scope, const Token& block_start) {
    const bool is_blob_value = scope.map == nullptr && field.message_type() == nullptr;
    if (!is_blob_value && ++fields_ > limits::kMaxPrototxtFields) {
      throw UserError("the file has more than the limit of {} fields", limits::kMaxPrototxtFields);
    }
    std::string path = scope.prefix + std::string(field.name());
    if (field.is_repeated() && scope.map != nullptr) {
      path += fmt::format("[{}]", message.GetReflection()->FieldSize(message, &field));
    }
    if (field.message_type() != nullptr) {
      record(scope.map, path, block_start);
      parse_block(message, field, {scope.map, path + "."}, block_start);
      return;
    }
    record(scope.map, path, token_);
    const Token value = take_scalar();
    const std::optional<Scalar> scalar = to_scalar(field, value);
    if (!scalar) throw bad_value(field, value).at(place_of(value));
    set_or_add(message, field, *scalar);
  }

  // Joins a sign to its number, and strings that follow each other.
  Token take_scalar() {
    Token value = token_;
    advance();
    if (value.is("-") && token_.kind == Token::kWord) {
      value.kind = Token::kWord;
      value.text += token_.text;
      advance();
    }
    for (; value.kind == Token::kString && token_.kind == Token::kString; advance()) value.text += token_.text;
    return value;
  }

  void parse_block(Message& parent, const FieldDescriptor& field, const Scope& scope, const Token& start) {
    if (!token_.is("{") && !token_.is("<")) throw bad_value(field, token_);
    if (blocks_.size() > limits::kMaxPrototxtNesting) {
      throw UserError("blocks are nested more than {} deep", limits::kMaxPrototxtNesting);
    }
    const std::optional<PrototxtLexer> outer_layer = layer_start_;
    if (is_layer(field.message_type())) {
      if (field.is_repeated() && ++layers_ > limits::kMaxLayers) {
        throw UserError("the file has more than the limit of {} layers", limits::kMaxLayers);
      }
      layer_start_ = lexer_;
    }
    const std::string_view close = token_.is("{") ? "}" : ">";
    Message& block = mutable_or_add(parent, field);
    blocks_.push_back({field.message_type(), std::string(field.name()), start.line});
    advance();
    parse_fields(block, start_map(block, scope, start), close);
    blocks_.pop_back();
    layer_start_ = outer_layer;
    advance();
  }

  const std::string& file_;
  PrototxtLexer lexer_;
  Token token_;
  std::vector<OpenBlock> blocks_;
  std::optional<PrototxtLexer> layer_start_;
  int fields_ = 0;
  int layers_ = 0;
};

}  // namespace

void parse_prototxt(std::string_view text, const std::string& file, Message& message) {
  Parser(text, file).parse_file(message);
}

}  // namespace cortado
