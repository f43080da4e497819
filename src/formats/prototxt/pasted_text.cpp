#include "formats/prototxt/pasted_text.h"

#include <algorithm>

namespace cortado {
namespace {

// The single bytes are Windows-1252's. A tab becomes a space because the parser would count it as up to 8 columns.
constexpr struct {
  char plain;
  std::string_view forms[16];
} kLookAlikes[] = {
    {'"', {"\u201C", "\u201D", "\u201E", "\u2033", "\x93", "\x94"}},
    {'\'', {"\u2018", "\u2019", "\u2032", "\x91", "\x92"}},
    {'-', {"\u2212", "\u2013", "\u2011"}},
    {' ',
     {"\t", "\x1A", "\xA0", "\u00A0", "\u2002", "\u2003", "\u2007", "\u2009", "\u200A", "\u200B", "\u200E", "\u202F",
      "\u2060", "\u3000", "\uFEFF"}},
};

// A byte that is not UTF-8 is a character by itself.
std::string_view take_character(std::string_view& rest) {
  size_t length = 1;
  const bool is_lead = static_cast<unsigned char>(rest[0]) >= 0xC0;
  while (is_lead && length < std::min<size_t>(rest.size(), 4) && (rest[length] & 0xC0) == 0x80) ++length;
  const std::string_view character = rest.substr(0, length);
  rest.remove_prefix(length);
  return character;
}

// 0 for a character that has no plain form.
char plain_form(std::string_view character) {
  if (character[0] >= ' ' && character[0] <= '~') return character[0];
  for (const auto& look_alike : kLookAlikes) {
    if (std::ranges::find(look_alike.forms, character) != std::end(look_alike.forms)) return look_alike.plain;
  }
  return 0;
}

}  // namespace

std::string straighten_prototxt(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  char quote = 0;  // of the string that is open
  bool opened_curly = false, is_escaped = false;
  while (!text.empty()) {
    if (quote == 0 && text[0] == '#') text.remove_prefix(std::min(text.find('\n'), text.size()));
    if (text.empty()) break;
    const std::string_view character = take_character(text);
    const char form = plain_form(character);
    // Between straight quotes a curly one is text, as it is to Caffe.
    const bool closes = quote != 0 && !is_escaped && (opened_curly ? form : character[0]) == quote;
    if (form != 0 && (quote == 0 || closes)) {
      plain += form;
    } else {
      plain += character;
    }
    is_escaped = quote != 0 && !is_escaped && form == '\\';
    if (closes || character == "\n") {
      quote = 0;
    } else if (quote == 0 && (form == '"' || form == '\'')) {
      quote = form;
      opened_curly = character[0] != form;
    }
  }
  return plain;
}

bool has_curly_quote(std::string_view text) {
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const char form = plain_form(character);
    if ((form == '"' || form == '\'') && character[0] != form) return true;
  }
  return false;
}

}  // namespace cortado
