#pragma once

#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace cortado {

enum class Precision : uint8_t { kFp32, kTf32, kBf16, kFp16 };

const char* name_of(Precision precision);
// Throws a UserError for an unknown name.
Precision parse_precision(std::string_view name);

// What a Program is compiled for. It names no card, so a plan is the same on all of them and needs none.
struct Target {
  bool gpu = false;
  Precision precision = Precision::kFp32;
  // False gives the reference: nothing is fused or rewritten, and every value has memory of its own.
  bool optimize = true;
  // Forgoes what buys speed with memory that recomputing cannot win back. Ask Builder::may_trade_memory_for_speed().
  bool minimize_memory = false;
  // For tests: what pays only on large tensors on a GPU is done to small ones too, and on the CPU.
  bool always_fuse = false;

  // Fusing into convolutions needs tensor cores, and moves where rounding happens. fp32 stays as Caffe computes.
  bool fuses_convolutions() const { return optimize && precision != Precision::kFp32 && (gpu || always_fuse); }
  // The storage type of activations.
  DType activation_type() const {
    return precision == Precision::kBf16 ? DType::kBF16 : precision == Precision::kFp16 ? DType::kF16 : DType::kF32;
  }
};

}  // namespace cortado
