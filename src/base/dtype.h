#pragma once

#include <cstdint>

namespace cortado {

// How elements are stored. Arithmetic is always in float.
enum class DType : uint8_t { kF32, kBF16, kF16, kI32, kU8 };

constexpr int64_t size_of(DType type) {
  return type == DType::kU8 ? 1 : type == DType::kBF16 || type == DType::kF16 ? 2 : 4;
}

constexpr bool is_narrow(DType type) { return type == DType::kBF16 || type == DType::kF16; }

constexpr const char* name_of(DType type) {
  constexpr const char* kNames[] = {"f32", "bf16", "f16", "i32", "u8"};
  return kNames[static_cast<int>(type)];
}

}  // namespace cortado
