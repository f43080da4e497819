#include "formats/prototxt/parser.h"

#include <google/protobuf/text_format.h>

#include <cfloat>
#include <cmath>
#include <utility>

#include "base/limits.h"
#include "formats/prototxt/hints.h"
#include "formats/prototxt/outline.h"
#include "formats/prototxt/pasted_text.h"
#include "formats/text_file.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::TextFormat;
using Expected = Outline::Expected;

Location place_of(const Token& token) { return {"", token.line, token.column}; }

[[noreturn]] void refuse(const UserError& error, const Location& place, const std::string& file, Outline&& outline) {
  const UserError placed = error.at({file, place.line, place.column});
  const std::string layer = std::move(outline).describe_layer();
  throw layer.empty() ? placed : placed.within(layer);
}

// The parser would read it as infinity.
bool overflows_float(const FieldDescriptor& field, const Token& value) {
  const bool is_real =
      field.cpp_type() == FieldDescriptor::CPPTYPE_FLOAT || field.cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE;
  if (!is_real || !value.is_number()) return false;
  const double number = parse_number(value.text.substr(0, value.text.find_first_of("fF"))).value_or(0);
  // FLT_MAX is printed rounded up, so a little more must pass.
  return std::isfinite(number) && std::abs(number) > FLT_MAX * 1.00001;
}

// Refuses what the parser would take, and does so before a huge file fills the memory. It stops at a mistake, since
// the parser will stop there too.
void check_limits(std::string_view text, const std::string& file, const Descriptor* type) {
  Outline outline(text, type);
  int fields = 0, layers = 0;
  const auto stop = [&](const UserError& error) { refuse(error, place_of(outline.next()), file, std::move(outline)); };
  do {
    const Token& token = outline.next();
    const OpenBlock& block = outline.blocks().back();
    const bool opens = token.is("{") || token.is("<");
    if (outline.expected() == Expected::kName || (token.kind == Token::kSymbol && !opens)) continue;
    if (overflows_float(*block.field, token)) stop(bad_value(*block.field, token));
    if (block.type != caffe::BlobProto::descriptor() && ++fields > limits::kMaxPrototxtFields)
      stop(UserError("the file has more than the limit of {} fields", limits::kMaxPrototxtFields));
    if (block.field->is_repeated() && is_layer(block.field->message_type()) && ++layers > limits::kMaxLayers)
      stop(UserError("the file has more than the limit of {} layers", limits::kMaxLayers));
  } while (outline.advance());
  const FieldDescriptor* field = outline.blocks().back().type->FindFieldByName(outline.next().text);
  if (field != nullptr && is_hidden(*field)) stop(unknown_field(outline.next().text, outline.blocks()));
}

// What is wrong at the place of the parser's error, and where exactly.
std::pair<UserError, Location> diagnose(Outline& outline, const FirstError& error) {
  const auto at = std::pair(error.line, error.column);
  while (std::pair(outline.next().line, outline.next().end_column) <= at && outline.advance()) {
  }
  const Token &next = outline.next(), &last = outline.last();
  const OpenBlock& block = outline.blocks().back();
  const auto says = [&](const char* words) { return error.message.find(words) != std::string::npos; };
  const Location place{"", error.line, error.column};

  // The parser checks these values after it has moved past them.
  if (block.field != nullptr && (says("enumeration value") || says("boolean field")))
    return {bad_value(*block.field, last), place_of(last)};
  if (says("escape")) {
    return {UserError("this backslash starts no escape sequence").hint("in a path, write / or \\\\ for each backslash"),
            {"", error.line, error.column - 1}};
  }
  if (next.kind == Token::kUnclosedString || says("tring literal") || says("end of string")) {
    const Token& string = next.kind == Token::kUnclosedString ? next : last;
    return {UserError("this string has no closing quote on its line")
                .hint(has_curly_quote(string.text) ? "it ends with a curly quote; make both straight" : ""),
            place_of(string)};
  }
  if (next.kind == Token::kEnd && outline.blocks().size() > 1) {
    return {
        UserError("'{}' opens here and is never closed", block.name).hint("a '}' is missing, or the file is cut short"),
        {"", block.line}};
  }
  if (outline.expected() == Expected::kColon && block.field->message_type() == nullptr)
    return {unexpected(next, fmt::format("':' after '{}'", block.field->name())), place_of(next)};
  if (block.in_list && !last.is("[") && !last.is(",")) return {unexpected(next, "',' or ']'"), place_of(next)};
  if (outline.expected() != Expected::kName) return {bad_value(*block.field, next), place_of(next)};
  if (next.kind != Token::kWord || next.is_number()) return {unexpected(next, "a field's name"), place_of(next)};
  if (last.is_number() && std::pair(last.line, last.end_column) == std::pair(next.line, next.column))
    return {bad_value(*block.field, {Token::kWord, last.text + next.text}), place_of(last)};
  if (const std::optional<int> line = outline.line_of_first_use()) {
    return {UserError("'{}' is given twice", next.text).hint(fmt::format("keep this one or the one on line {}", *line)),
            place_of(next)};
  }
  if (block.type->FindFieldByName(next.text) == nullptr)
    return {unknown_field(next.text, outline.blocks()), place_of(next)};
  return {UserError("{}", error.message), place};
}

// Copies the parser's places into the source maps, which travel with the messages.
class PlaceRecorder {
 public:
  PlaceRecorder(std::string_view text, const std::string& file) : text_(text), file_(file) {
    for (size_t at = 0; (at = text.find('\n', at)) != std::string_view::npos;) line_starts_.push_back(++at);
  }

  // Places go into the map of the nearest message that has one, under a path from there.
  void record_block(Message& message, const TextFormat::ParseInfoTree& places, const Location& start,
                    caffe::SourceMap* map, std::string prefix) {
    const Descriptor& type = *message.GetDescriptor();
    const google::protobuf::Reflection& reflection = *message.GetReflection();
    if (&type == caffe::BlobProto::descriptor()) return;
    std::vector<const FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    if (const FieldDescriptor* own = type.FindFieldByName("source_map")) {
      map = static_cast<caffe::SourceMap*>(reflection.MutableMessage(&message, own));
      map->set_file(file_);
      prefix.clear();
      add(map, "", start);
    }
    try {
      for (const FieldDescriptor* field : fields) record_field(message, *field, places, map, prefix);
    } catch (const UserError& error) {
      const auto* layer = dynamic_cast<const caffe::LayerParameter*>(&message);
      throw layer != nullptr && layer->has_name() ? error.within(fmt::format("layer '{}'", layer->name())) : error;
    }
  }

 private:
  void record_field(Message& message, const FieldDescriptor& field, const TextFormat::ParseInfoTree& places,
                    caffe::SourceMap* map, const std::string& prefix) {
    const google::protobuf::Reflection& reflection = *message.GetReflection();
    Location place{file_};
    for (int i = 0, count = field.is_repeated() ? reflection.FieldSize(message, &field) : 1; i < count; ++i) {
      const int index = field.is_repeated() ? i : -1;
      // A list in [ ] has one place for all its values.
      if (const TextFormat::ParseLocation found = places.GetLocation(&field, index); found.line >= 0) {
        place.line = found.line + 1;
        place.column = (field.message_type() != nullptr ? found.column : column_of_value(found)) + 1;
      }
      const std::string path = prefix + std::string(field.name()) + (index < 0 ? "" : fmt::format("[{}]", i));
      add(map, path, place);
      if (field.message_type() == nullptr) continue;
      Message& block = index < 0 ? *reflection.MutableMessage(&message, &field)
                                 : *reflection.MutableRepeatedMessage(&message, &field, i);
      record_block(block, *places.GetTreeForNested(&field, index), place, map, path + ".");
      std::vector<std::string> lacking;
      if (!block.IsInitialized()) block.FindInitializationErrors(&lacking);
      if (!lacking.empty()) throw UserError(place, "'{}' needs the field '{}'", field.name(), lacking[0]);
    }
  }

  // The parser gives the place of the field's name. The value is on the same line, or else the name will do.
  int column_of_value(TextFormat::ParseLocation name) const {
    const size_t line = line_starts_[name.line];
    const size_t value = text_.find_first_not_of(": ", text_.find_first_of(":\n", line + name.column));
    return value == std::string_view::npos || text_[value] == '\n' ? name.column : static_cast<int>(value - line);
  }

  static void add(caffe::SourceMap* map, const std::string& path, const Location& place) {
    if (map == nullptr) return;
    caffe::SourceMap::Entry& entry = *map->add_entry();
    entry.set_path(path);
    entry.set_line(place.line);
    entry.set_column(place.column);
  }

  std::string_view text_;
  const std::string& file_;
  std::vector<size_t> line_starts_ = {0};
};

}  // namespace

void parse_prototxt(std::string_view text, const std::string& file, Message& message) {
  const std::string plain = straighten_prototxt(text);
  check_limits(plain, file, message.GetDescriptor());

  FirstError error;
  TextFormat::ParseInfoTree places;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&places);
  parser.SetRecursionLimit(limits::kMaxPrototxtNesting);
  parser.AllowPartialMessage(true);  // a missing field is reported with the place of its block
  if (!parser.ParseFromString(plain, &message)) {
    Outline outline(plain, message.GetDescriptor());
    const auto [mistake, place] = diagnose(outline, error);
    refuse(mistake, place, file, std::move(outline));
  }
  PlaceRecorder(plain, file).record_block(message, places, {}, nullptr, "");
}

}  // namespace cortado
