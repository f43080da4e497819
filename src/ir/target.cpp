#include "ir/target.h"

#include "cortado/error.h"

namespace cortado {

const char* name_of(Precision precision) {
  constexpr const char* kNames[] = {"fp32", "tf32", "bf16", "fp16"};
  return kNames[static_cast<int>(precision)];
}

Precision parse_precision(std::string_view name) {
  for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kBf16, Precision::kFp16}) {
    if (name == name_of(precision)) return precision;
  }
  throw UserError("unknown precision '{}'", name).hint("the precisions are fp32, tf32, bf16 and fp16");
}

}  // namespace cortado
