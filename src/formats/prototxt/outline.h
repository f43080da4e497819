#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cortado {

// The first error of Protocol Buffers' tokenizer or parser. Lines and columns count from 1.
class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  int line = 0, column = 0;
  std::string message;

#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int at_line, int at_column, absl::string_view text) override{
#else
  void AddError(int at_line, int at_column, const std::string& text) override {
#endif
      if (!message.empty()) return;
  line = at_line + 1;
  column = at_column + 1;
  message = std::string(text);
}
};  // namespace cortado

struct Token {
  enum Kind : uint8_t { kEnd, kWord, kString, kUnclosedString, kSymbol };  // a word is a name or a number

  Kind kind = kEnd;
  std::string text;  // a string's without its quotes; a number's with its sign
  int line = 0, column = 0, end_column = 0;

  bool is(std::string_view symbol) const { return kind == kSymbol && text == symbol; }
  bool is_number() const { return kind == kWord && text.find_first_of("-.0123456789") == 0; }
  // As a message shows it: 'word', "string", the end of the file.
  std::string shown() const;
};

// A `{` that is not yet closed, or the file itself.
struct OpenBlock {
  const google::protobuf::Descriptor* type = nullptr;
  std::string name;  // of its field; empty for the file
  int line = 0;
  std::vector<std::pair<const google::protobuf::FieldDescriptor*, int>> single_fields;  // so far, with their lines
  std::string layer_name, layer_type;                                                   // so far
  const google::protobuf::FieldDescriptor* field = nullptr;                             // the latest
  bool in_list = false;
};

// Fields that only Cortado itself sets, and that a prototxt cannot name.
bool is_hidden(const google::protobuf::FieldDescriptor& field);
bool is_layer(const google::protobuf::Descriptor* type);

// Follows which block and field each token of a prototxt belongs to. The parser reports only a place and a sentence,
// and this gives the context for a better message. It converts no values.
class Outline {
 public:
  enum class Expected : uint8_t { kName, kColon, kValue };

  Outline(std::string_view text, const google::protobuf::Descriptor* type);

  // Moves past next(). Returns false, and stays, at the end or at a token that cannot stand there, such as an unknown
  // or repeated field.
  bool advance();

  const Token& next() const { return next_; }
  const Token& last() const { return last_; }
  Expected expected() const { return expected_; }
  const std::vector<OpenBlock>& blocks() const { return blocks_; }
  // Where the open block first gave the field that next() names, if it may do so only once.
  std::optional<int> line_of_first_use() const;
  // "layer 'conv1'", or empty outside a layer. The name may stand after the mistake, so this uses up the tokens.
  std::string describe_layer() &&;

 private:
  void take_token();
  bool accept_name();
  void accept_value();

  google::protobuf::io::ArrayInputStream stream_;
  FirstError errors_;  // which the parser reports too
  google::protobuf::io::Tokenizer tokenizer_;
  Token last_, next_;
  Expected expected_ = Expected::kName;
  std::vector<OpenBlock> blocks_;
};

}  // namespace cortado
