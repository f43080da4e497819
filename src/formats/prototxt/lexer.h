#pragma once

#include <string>
#include <string_view>

#include "cortado/error.h"

namespace cortado {

struct Token {
  enum Kind { kEnd, kWord, kString, kSymbol };  // a word is a name or a number without its sign

  Kind kind = kEnd;
  std::string text;  // a string's without its quotes and escapes
  int line = 0;
  int column = 0;

  bool is(std::string_view symbol) const { return kind == kSymbol && text == symbol; }
  bool is_number() const { return kind == kWord && (text[0] == '.' || (text[0] >= '0' && text[0] <= '9')); }
  // As a message shows it: 'word', "string", the end of the file.
  std::string shown() const;
};

// Cuts decoded text into the tokens of Protocol Buffers' text format. It also takes the curly quotes and the dashes
// that word processors and web pages put in. A copy goes on from the same place.
class PrototxtLexer {
 public:
  PrototxtLexer(std::string_view text, const std::string& file) : rest_(text), file_(&file) {}

  // Throws a UserError on a bad string.
  Token next();

 private:
  std::string_view take(size_t count);
  bool take_if(std::string_view start);
  void skip_space_and_comments();
  std::string take_word();
  std::string take_string(std::string_view opening_quote, const Location& start);
  void take_escape(std::string& value);

  std::string_view rest_;
  const std::string* file_;
  int line_ = 1;
  int column_ = 1;
};

}  // namespace cortado
