#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/limits.h"
#include "formats/file_kind.h"

namespace cortado {

// Gives UTF-8 with "\n" line ends and no byte-order mark. UTF-16 and UTF-32 are known by their mark. Other bytes stay
// as they are, even if they are not UTF-8, since they may spell a file's name. Throws a UserError that names `file`
// if the bytes are not text.
std::string decode_text(std::string bytes, const std::string& file);

// Reads a file and decodes it. Every reader of files that people type starts here.
std::string read_text_file(const std::string& path, int64_t max_bytes = limits::kMaxTextFileBytes);

// For the message about binary data where text was expected.
constexpr const char* kUnmarkedTextHint = "if it is UTF-16 text, save it as UTF-8 or with a byte-order mark";

constexpr std::string_view kNoBreakSpace = "\u00A0";

// Without the white space at either end. The byte-order marks and end marks that joined files hold count as such.
std::string_view trim(std::string_view text);

struct TextLine {
  int number = 0;         // from 1
  std::string_view text;  // trimmed, and never empty
};

// The lines of decoded text that are not blank. They point into `text`.
std::vector<TextLine> nonblank_lines(std::string_view text);

// The numbers of lists and tables are decimal, and may have a plus sign or an exponent.
std::optional<double> parse_number(std::string_view word);
// Also "3.0" and "3.000e+00", as NumPy and spreadsheets write whole numbers, but none that may_be_thousands().
std::optional<int64_t> parse_whole_number(std::string_view word);
// "1.000" is one or a thousand, by country.
bool may_be_thousands(std::string_view word);

// For a message: in quotes, cut if it is long, and with the characters that cannot be seen spelled out.
std::string quoted_excerpt(std::string_view text);

}  // namespace cortado
