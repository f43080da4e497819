#include "formats/prototxt/lexer.h"

#include <algorithm>
#include <charconv>
#include <span>

#include "formats/utf8.h"

namespace cortado {
namespace {

// The last two of each are Windows-1252's.
constexpr std::string_view kDoubleQuotes[] = {"\"", "\u201C", "\u201D", "\u201E", "\u2033", "\x93", "\x94"};
constexpr std::string_view kSingleQuotes[] = {"'", "\u2018", "\u2019", "\u2032", "\x91", "\x92"};
constexpr std::string_view kMinusSigns[] = {"-", "\u2212", "\u2013", "\u2011"};
constexpr std::string_view kSpaces[] = {" ", "\n", "\t", "\r", "\v", "\f", "\u202F", "\u3000", "\xA0"};

// The one of `choices` that `text` starts with, or "".
std::string_view prefix_among(std::span<const std::string_view> choices, std::string_view text) {
  for (const std::string_view choice : choices) {
    if (text.starts_with(choice)) return choice;
  }
  return "";
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_continuation_byte(char c) { return (c & 0xC0) == 0x80; }
bool is_word_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.';
}

// Of the character that `text` starts with. A byte that is not UTF-8 is one by itself.
size_t character_length(std::string_view text) {
  size_t length = 1;
  if (static_cast<unsigned char>(text[0]) < 0xC0) return length;
  while (length < std::min<size_t>(text.size(), 4) && is_continuation_byte(text[length])) ++length;
  return length;
}

}  // namespace

std::string Token::shown() const {
  if (kind == kEnd) return "the end of the file";
  if (kind == kSymbol && text.size() == 1 && (text[0] < ' ' || text[0] > '~')) {
    return fmt::format("the byte 0x{:02X}", static_cast<unsigned char>(text[0]));
  }
  constexpr size_t kLongest = 80;
  const std::string cut = text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
  return kind == kString ? fmt::format("\"{}\"", cut) : fmt::format("'{}'", cut);
}

Token PrototxtLexer::next() {
  skip_space_and_comments();
  Token token{Token::kEnd, "", line_, column_};
  if (rest_.empty()) return token;
  if (is_word_character(rest_[0])) {
    token.kind = Token::kWord;
    token.text = take_word();
    return token;
  }
  const std::string_view character = take(character_length(rest_));
  if (!prefix_among(kDoubleQuotes, character).empty() || !prefix_among(kSingleQuotes, character).empty()) {
    token.kind = Token::kString;
    token.text = take_string(character, {*file_, token.line, token.column});
  } else {
    token.kind = Token::kSymbol;
    token.text = prefix_among(kMinusSigns, character).empty() ? character : "-";
  }
  return token;
}

std::string_view PrototxtLexer::take(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  for (const char c : taken) {
    if (c == '\n') {
      ++line_;
      column_ = 1;
    } else if (!is_continuation_byte(c)) {
      ++column_;
    }
  }
  rest_.remove_prefix(taken.size());
  return taken;
}

bool PrototxtLexer::take_if(std::string_view start) { return rest_.starts_with(start) && !take(start.size()).empty(); }

void PrototxtLexer::skip_space_and_comments() {
  while (true) {
    if (rest_.starts_with('#')) take(rest_.find('\n'));
    if (!take_if(prefix_among(kSpaces, rest_))) return;
  }
}

std::string PrototxtLexer::take_word() {
  std::string word;
  while (!rest_.empty()) {
    const bool number = !word.empty() && (is_digit(word[0]) || word[0] == '.');
    const bool exponent = number && (word.back() == 'e' || word.back() == 'E');
    if (is_word_character(rest_[0]) || (exponent && rest_[0] == '+')) {
      word += take(1);
    } else if (exponent && take_if(prefix_among(kMinusSigns, rest_))) {
      word += '-';
    } else {
      break;
    }
  }
  return word;
}

std::string PrototxtLexer::take_string(std::string_view opening_quote, const Location& start) {
  std::span<const std::string_view> family = kDoubleQuotes;
  if (prefix_among(family, opening_quote).empty()) family = kSingleQuotes;
  // Between straight quotes a curly one is text, as it is to Caffe.
  const auto closing_quotes = opening_quote == family[0] ? family.first(1) : family;
  std::string value;
  bool holds_curly_quote = false;
  while (!take_if(prefix_among(closing_quotes, rest_))) {
    if (rest_.empty() || rest_[0] == '\n') {
      throw UserError(start, "this string has no closing quote on its line")
          .hint(holds_curly_quote ? "it opens with a straight quote and ends with a curly one; make both straight"
                                  : "");
    }
    holds_curly_quote = holds_curly_quote || !prefix_among(family, rest_).empty();
    if (rest_[0] == '\\') {
      take_escape(value);
    } else {
      value += take(character_length(rest_));
    }
  }
  return value;
}

void PrototxtLexer::take_escape(std::string& value) {
  const Location start{*file_, line_, column_};
  take(1);
  const auto take_digits = [&](size_t least, size_t most, int base) {
    const std::string_view digits = rest_.substr(0, most);
    uint32_t code = 0;
    const size_t count = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
    if (count < least) {
      throw UserError(start, "this backslash starts no escape sequence")
          .hint("in a path, write / or \\\\ for each backslash");
    }
    take(count);
    return code;
  };
  constexpr std::string_view kLetters = "abfnrtv\\?'\"", kMeanings = "\a\b\f\n\r\t\v\\?'\"";
  if (const size_t i = rest_.empty() ? kLetters.npos : kLetters.find(rest_[0]); i != kLetters.npos) {
    take(1);
    value += kMeanings[i];
  } else if (take_if("x") || take_if("X")) {
    value += static_cast<char>(take_digits(1, 2, 16));
  } else if (take_if("u")) {
    append_utf8(value, take_digits(4, 4, 16));
  } else {
    value += static_cast<char>(take_digits(1, 3, 8));
  }
}

}  // namespace cortado
