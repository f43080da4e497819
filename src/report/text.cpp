#include "report/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace cortado {
namespace {

size_t count_characters(const std::string& utf8) {
  return std::count_if(utf8.begin(), utf8.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

// The length of the printable UTF-8 character that the text starts with; 0 if there is none.
size_t character_bytes(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  if (bytes == 0) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  constexpr uint32_t kLeast[] = {0xA0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code < 0xE000;
  return code >= kLeast[bytes - 2] && code <= 0x10FFFF && !is_surrogate ? bytes : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t bytes = character_bytes(text);
    shown +=
        bytes == 0 ? fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0])) : std::string(text.substr(0, bytes));
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return shown;
}

std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > (number < 0 ? 4 : 3); end -= 3) digits.insert(end - 3, ",");
  return digits;
}

void AlignedColumns::add_row(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = printable(cell);
  cells.resize(alignments_.size());
  rows_.push_back(std::move(cells));
}

std::string AlignedColumns::to_string() const {
  std::vector<size_t> widths(alignments_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], count_characters(row[i]));
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - count_characters(row[i]), ' ');
      line += "  " + (alignments_[i] == '<' ? row[i] + padding : padding + row[i]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace cortado
