#include "formats/float_bytes.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace cortado {
namespace {

static_assert(std::endian::native == std::endian::little, "stored values are copied as they are");

float half_to_float(uint16_t bits) {
  const int exponent = (bits >> 10) & 31, fraction = bits & 1023;
  const float size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                     : exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                                     : std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

template <typename Stored>
Stored load(const char* bytes) {
  Stored value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

}  // namespace

void append_floats(std::vector<float>& values, std::string_view bytes, FloatFormat format) {
  const size_t width = width_of(format), start = values.size(), count = bytes.size() / width;
  if (count == 0) return;
  values.resize(start + count);
  if (format == FloatFormat::kF32) {
    std::memcpy(&values[start], bytes.data(), count * width);
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const char* value = bytes.data() + i * width;
    values[start + i] = format == FloatFormat::kF64   ? static_cast<float>(load<double>(value))
                        : format == FloatFormat::kF16 ? half_to_float(load<uint16_t>(value))
                                                      : std::bit_cast<float>(uint32_t{load<uint16_t>(value)} << 16);
  }
}

}  // namespace cortado
