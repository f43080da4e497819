#pragma once

#include <gtest/gtest.h>

#include "backends/cuda/kernel_compiler.h"

namespace cortado::cuda {

// A harmless change can make ptxas run a kernel's products one after the other, which only its report shows.
inline void expect_compiles_for_hopper(const std::string& text) {
  std::string report;
  EXPECT_FALSE(compile_kernels(text, 90, /*as_ptx=*/false, &report).empty());
  EXPECT_NE(report.find("registers"), std::string::npos) << report;
  EXPECT_EQ(report.find("serialized"), std::string::npos) << report;
}

}  // namespace cortado::cuda
