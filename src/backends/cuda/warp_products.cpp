#include "backends/cuda/warp_products.h"

#include <fmt/core.h>

namespace cortado::cuda {

std::string warp_products_text(DType dtype) {
  constexpr const char* kText =
#include "warp_products.inc"
      ;
  return fmt::format("#define DEPTH \"{0}\"\n#define OPERANDS \"f32.{1}.{1}.f32\"\n", 32 / size_of(dtype),
                     dtype == DType::kF32 ? "tf32" : name_of(dtype)) +
         kText;
}

}  // namespace cortado::cuda
