#include "formats/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/input_file.h"
#include "cortado/error.h"

namespace cortado {
namespace {

constexpr std::string_view kByteOrderMark = "\uFEFF";

Location end_of(std::string_view text, const std::string& file) {
  return {file, 1 + static_cast<int>(std::count(text.begin(), text.end(), '\n'))};
}

// iconv takes the byte order from the mark.
std::string to_utf8(std::string bytes, const char* encoding, const std::string& file) {
  std::string text(bytes.size() / 2 * 3, '\0');
  char *from = bytes.data(), *to = text.data();
  size_t from_left = bytes.size(), to_left = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &from, &from_left, &to, &to_left);
    iconv_close(converter);
  }
  text.resize(text.size() - to_left);
  if (from_left > 0) {
    throw UserError(end_of(text, file), "this {} text cannot be decoded from here on", encoding)
        .hint("it may be cut short or damaged; save the file as UTF-8");
  }
  return text;
}

// CRLF, CR, and the CR CR LF of a CSV file that Python wrote on Windows.
void unify_line_ends(std::string& text) {
  size_t size = std::min(text.find('\r'), text.size());
  for (std::string_view rest = std::string_view(text).substr(size); !rest.empty();) {
    const char c = rest[0];
    rest.remove_prefix(c != '\r' ? 1 : rest.starts_with("\r\r\n") ? 3 : rest.starts_with("\r\n") ? 2 : 1);
    text[size++] = c == '\r' ? '\n' : c;
  }
  text.resize(size);
}

void require_text(std::string_view bytes, const std::string& file) {
  if (looks_like_text(bytes)) return;
  const std::string kind = describe_content(bytes);
  throw UserError(Location{file}, "expected a text file, but this is {}", kind)
      .hint(kind == "binary data" ? kUnmarkedTextHint : "");
}

}  // namespace

std::string decode_text(std::string bytes, const std::string& file) {
  require_text(bytes, file);
  if (const char* encoding = wide_encoding(bytes)) bytes = to_utf8(std::move(bytes), encoding, file);
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  unify_line_ends(bytes);
  if (const size_t zero = bytes.find('\0'); zero != std::string::npos) {
    throw UserError(end_of({bytes.data(), zero}, file), "the text holds a zero byte")
        .hint("the file is damaged, or was joined from parts in different encodings");
  }
  return bytes;
}

std::string read_text_file(const std::string& path, int64_t max_bytes) {
  // A large binary file is turned away before it is read. A pipe can be read only once.
  if (is_plain_file(path)) require_text(read_file_start(path, kContentSampleBytes), path);
  return decode_text(read_file(path, max_bytes), path);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks[] = {" ", "\t", "\n", "\v", "\f", "\r", "\x1A", kNoBreakSpace, kByteOrderMark};
  const auto is_printable = [](char c) { return c > ' ' && c <= '~'; };
  for (size_t before = 0; !text.empty() && before != text.size();) {
    if (is_printable(text.front()) && is_printable(text.back())) break;
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::vector<TextLine> nonblank_lines(std::string_view text) {
  std::vector<TextLine> lines;
  for (int64_t number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    const std::string_view line = trim(text.substr(0, end));
    if (!line.empty()) lines.push_back({static_cast<int>(std::min<int64_t>(number, INT32_MAX)), line});
    text.remove_prefix(end);
  }
  return lines;
}

std::optional<double> parse_number(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  double number = 0;
  const auto parsed = std::from_chars(word.data(), word.data() + word.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != word.data() + word.size()) return std::nullopt;
  return number;
}

std::optional<int64_t> parse_whole_number(std::string_view word) {
  int64_t whole = 0;
  const auto parsed = std::from_chars(word.data(), word.data() + word.size(), whole);
  if (parsed.ec == std::errc() && parsed.ptr == word.data() + word.size()) return whole;
  const std::optional<double> number = parse_number(word);
  if (!number || !std::isfinite(*number) || *number != std::trunc(*number) || may_be_thousands(word))
    return std::nullopt;
  return static_cast<int64_t>(std::clamp(*number, -0x1p62, 0x1p62));
}

bool may_be_thousands(std::string_view word) { return word.ends_with(".000") && !word.starts_with('0'); }

std::string quoted_excerpt(std::string_view text) {
  constexpr size_t kMostBytes = 160;
  constexpr std::pair<std::string_view, std::string_view> kUnseen[] = {
      {kNoBreakSpace, "<no-break space>"}, {"\u200B", "<zero-width space>"}, {kByteOrderMark, "<byte-order mark>"}};
  std::string shown(text.substr(0, kMostBytes));
  for (const auto& [character, name] : kUnseen) {
    for (size_t at = 0; (at = shown.find(character, at)) != std::string::npos;)
      shown.replace(at, character.size(), name);
  }
  return fmt::format("'{}{}'", shown, text.size() > kMostBytes ? "..." : "");
}

}  // namespace cortado
