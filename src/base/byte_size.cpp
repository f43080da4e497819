#include "base/byte_size.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "cortado/error.h"

namespace cortado {
namespace {

// 0 if `unit`, in lower case, is none.
double bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit[0]);
  const std::string_view rest = unit.substr(1);
  if (prefix == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) return 0;
  return std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(prefix + 1));
}

}  // namespace

int64_t parse_byte_size(std::string_view text) {
  const char* begin = text.data();
  const char* const end = begin + text.size();
  while (begin != end && *begin == ' ') ++begin;
  double number = 0;
  const auto parsed = std::from_chars(begin, end, number);
  std::string unit;
  for (const char* c = parsed.ptr; c != end; ++c) {
    if (*c != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(*c)));
  }
  const double scale = bytes_in(unit);
  const double bytes = number * scale;
  const bool part_of_a_byte = scale == 1 && number != std::floor(number);
  if (parsed.ec != std::errc() || scale == 0 || part_of_a_byte || !(bytes >= 0 && bytes < 0x1p62)) {
    throw UserError("'{}' is not a size in bytes", text).hint("write it like 8GiB, 1.5GB or 450MiB");
  }
  return std::llround(bytes);
}

std::string format_bytes(int64_t bytes) {
  double size = static_cast<double>(bytes);
  if (std::abs(size) < 1024) return fmt::format("{} B", bytes);
  constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  int unit = 0;
  for (size /= 1024; std::abs(size) >= 1023.95; size /= 1024) ++unit;  // 1023.96 would print as 1024.0
  return fmt::format("{:.{}f} {}", size, unit < 2 ? 1 : 2, kUnits[unit]);
}

}  // namespace cortado
