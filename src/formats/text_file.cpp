#include "formats/text_file.h"

#include <algorithm>

#include "base/input_file.h"
#include "cortado/error.h"
#include "formats/utf8.h"

namespace cortado {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  size_t unit = 1;  // bytes; 1 stands for UTF-8 and every other encoding that extends ASCII
  bool big_endian = false;

  uint32_t unit_at(std::string_view bytes, size_t offset) const {
    uint32_t value = 0;
    for (size_t i = 0; i < unit; ++i) {
      value = value << 8 | static_cast<unsigned char>(bytes[offset + (big_endian ? i : unit - 1 - i)]);
    }
    return value;
  }
};

bool is_control(uint32_t code) { return code < ' ' && (code < '\t' || code > '\r') && code != 0x1A; }

Encoding guess_encoding(std::string_view bytes) {
  constexpr Encoding kWide[] = {{4, false}, {4, true}, {2, false}, {2, true}};
  bytes = bytes.substr(0, kContentSampleBytes);
  for (const Encoding& encoding : kWide) {
    if (bytes.size() >= encoding.unit && encoding.unit_at(bytes, 0) == 0xFEFF) return encoding;
  }
  // With no mark, wide text shows itself by the zeros around its ASCII characters.
  for (const Encoding& encoding : kWide) {
    size_t ascii = 0;
    for (size_t i = 0; i + encoding.unit <= bytes.size(); i += encoding.unit) {
      const uint32_t code = encoding.unit_at(bytes, i);
      ascii += code < 0x80 && !is_control(code) ? 1 : 0;
    }
    if (ascii * 3 > bytes.size() / encoding.unit) return encoding;
  }
  return {};
}

Location end_of(std::string_view text, const std::string& file) {
  return {file, 1 + static_cast<int>(std::count(text.begin(), text.end(), '\n'))};
}

std::string wide_to_utf8(std::string_view bytes, Encoding encoding, const std::string& file) {
  const auto is_surrogate = [](uint32_t code) { return code >= 0xD800 && code < 0xE000; };
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += encoding.unit) {
    uint32_t code = i + encoding.unit <= bytes.size() ? encoding.unit_at(bytes, i) : UINT32_MAX;
    if (encoding.unit == 2 && code >> 10 == 0x36 && i + 4 <= bytes.size()) {
      const uint32_t low = encoding.unit_at(bytes, i += 2);
      if (low >> 10 == 0x37) code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    }
    if (code > 0x10FFFF || is_surrogate(code)) {
      throw UserError(end_of(text, file), "this UTF-{} text is cut short or damaged", encoding.unit * 8)
          .hint("save the file as UTF-8");
    }
    append_utf8(text, code);
  }
  return text;
}

struct Replacement {
  size_t length = 0;  // of the character to replace; 0 keeps it
  std::string_view with;
};

// The narrow no-break space, the ideographic space and the joiners stay, since they occur in real file names.
Replacement plain_form(std::string_view rest) {
  if (rest[0] == '\r') return {rest.starts_with("\r\r\n") ? 3U : rest.starts_with("\r\n") ? 2U : 1U, "\n"};
  if (rest.starts_with("\u00A0")) return {2, " "};
  if (rest.starts_with("\uFEFF") || rest.starts_with("\u2060")) return {3, ""};
  if (rest.size() >= 3 && rest.starts_with("\xE2\x80")) {
    const auto last = static_cast<unsigned char>(rest[2]);
    if (last >= 0x80 && last <= 0x8A) return {3, " "};   // spaces of fixed widths
    if (last == 0xA8 || last == 0xA9) return {3, "\n"};  // line and paragraph separators
    // The zero-width space, and the marks of writing direction that come along with a copied path.
    if (last == 0x8B || last == 0x8E || last == 0x8F || (last >= 0xAA && last <= 0xAE)) return {3, ""};
  }
  return {};
}

void require_text(std::string_view bytes, const std::string& file) {
  if (!looks_like_text(bytes)) {
    throw UserError(Location{file}, "expected a text file, but this is {}", describe_content(bytes));
  }
}

}  // namespace

bool looks_like_text(std::string_view bytes) {
  const Encoding encoding = guess_encoding(bytes);
  bytes = bytes.substr(0, kContentSampleBytes);
  size_t controls = 0;
  for (size_t i = 0; i + encoding.unit <= bytes.size(); i += encoding.unit) {
    controls += is_control(encoding.unit_at(bytes, i)) ? 1 : 0;
  }
  return controls * 32 <= bytes.size() / encoding.unit;  // a tenth of random bytes are control characters
}

std::string describe_content(std::string_view bytes) {
  constexpr struct {
    std::string_view start, kind;
  } kSignatures[] = {
      {"\x1F\x8B", "a gzip archive"},
      {"PK\x03\x04", "a zip archive, such as an office document or a PyTorch model"},
      {"\x89HDF", "a binary HDF5 file"},
      {"\x89PNG", "a PNG image"},
      {"\xFF\xD8\xFF", "a JPEG image"},
      {"\x93NUMPY", "a NumPy array"},
      {"%PDF", "a PDF document"},
      {"{\\rtf", "a rich-text (RTF) document"},
      {"version https://git-lfs", "a Git LFS pointer, which 'git lfs pull' replaces with the real file"},
      {"<!DOCTYPE", "a web page"},
      {"<!doctype", "a web page"},
      {"<html", "a web page"},
  };
  if (bytes.empty()) return "empty";
  for (const auto& signature : kSignatures) {
    if (trim(bytes.substr(0, kContentSampleBytes)).starts_with(signature.start)) return std::string(signature.kind);
  }
  return looks_like_text(bytes) ? "text" : "binary data";
}

std::string decode_text(std::string bytes, const std::string& file) {
  require_text(bytes, file);
  const Encoding encoding = guess_encoding(bytes);
  if (encoding.unit > 1) bytes = wide_to_utf8(bytes, encoding, file);

  size_t size = 0;  // in place, as no replacement is longer than what it replaces
  for (size_t i = 0; i < bytes.size();) {
    const char c = bytes[i];
    if (c == '\0') {
      throw UserError(end_of({bytes.data(), size}, file), "the text holds a zero byte")
          .hint("the file is damaged, or was joined from parts in different encodings");
    }
    const bool suspect = c == '\r' || static_cast<unsigned char>(c) >= 0x80;
    const Replacement replacement = suspect ? plain_form(std::string_view(bytes).substr(i)) : Replacement{};
    if (replacement.length == 0) {
      bytes[size++] = bytes[i++];
      continue;
    }
    if (!replacement.with.empty()) bytes[size++] = replacement.with[0];
    i += replacement.length;
  }
  if (size > 0 && bytes[size - 1] == '\x1A') --size;  // DOS's end-of-file mark
  bytes.resize(size);
  return bytes;
}

std::string read_text_file(const std::string& path, int64_t max_bytes) {
  // A large binary file is turned away before it is read. A pipe can be read only once.
  if (is_plain_file(path)) require_text(read_file_start(path, kContentSampleBytes), path);
  return decode_text(read_file(path, max_bytes), path);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  const size_t first = text.find_first_not_of(kSpace);
  return first == std::string_view::npos ? ""sv : text.substr(first, text.find_last_not_of(kSpace) - first + 1);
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

}  // namespace cortado
