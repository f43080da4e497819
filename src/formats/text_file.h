#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/limits.h"

namespace cortado {

// Text as people save it, made plain: UTF-8 with "\n" line ends. UTF-16 and UTF-32 are decoded, with or without a
// byte-order mark; CR and CRLF become "\n"; non-breaking and fixed-width spaces become " "; byte-order marks and
// zero-width spaces go. Bytes that are not UTF-8 stay as they are, since they may spell a file's name.
// Line numbers are kept. Throws a UserError that names `file` if the bytes are not text.
std::string decode_text(std::string bytes, const std::string& file);

// Reads a file and decodes it. Every reader of files that people type starts here.
std::string read_text_file(const std::string& path, int64_t max_bytes = limits::kMaxTextFileBytes);

// The next two look at no more than this.
constexpr size_t kContentSampleBytes = 4096;

// Whether a file that starts with these bytes is text in some encoding.
bool looks_like_text(std::string_view bytes);

// What a file that starts with these bytes seems to be, for messages: "a gzip archive", "a web page", "text".
std::string describe_content(std::string_view bytes);

// Without the white space at either end.
std::string_view trim(std::string_view text);

struct TextLine {
  int number = 0;         // from 1
  std::string_view text;  // trimmed, and never empty
};

// The lines of decoded text that are not blank. They point into `text`.
std::vector<TextLine> nonblank_lines(std::string_view text);

}  // namespace cortado
