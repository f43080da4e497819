#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace cortado {

enum class FloatFormat { kF64, kF32, kF16, kBF16 };

constexpr size_t width_of(FloatFormat format) {
  return format == FloatFormat::kF64 ? 8 : format == FloatFormat::kF32 ? 4 : 2;
}

// `bytes` holds a whole number of little-endian values, at any alignment.
void append_floats(std::vector<float>& values, std::string_view bytes, FloatFormat format);

}  // namespace cortado
