#include <gtest/gtest.h>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/kernel_compiler.h"

// The op table checks these kernels' numbers, on the host too.
namespace cortado::cuda {
namespace {

TEST(AttentionKernels, CompileForNewAndOldCards) {
  EXPECT_FALSE(compile_kernels(attention_text(DType::kBF16, 64), 90).empty());
  EXPECT_FALSE(compile_kernels(attention_text(DType::kF16, 72), 80).empty());
  EXPECT_FALSE(compile_kernels(attention_text(DType::kF16, 8), 75).empty());
}

}  // namespace
}  // namespace cortado::cuda
