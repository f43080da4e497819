#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/kernel_compiler.h"
#include "backends/cuda/operands.h"
#include "kernels/plain_convolution.h"

// Convolutions on Hopper's tensor cores, by kernels that fetch a tile of pixels once, with its halo. cuDNN's run far
// below the card's rate when channels or groups are narrow, and on weight gradients in tf32.
namespace cortado::cuda::hopper {

// The kernels for one convolution, as far as they can be made without a GPU.
struct KernelSource {
  std::vector<std::string> texts;
  std::function<Launch(KernelCompiler&, std::byte* scratch)> finish;
  double cycles = 0;  // about how long they take, for the kinds that wait for the tuner's second round
  int blocks = 0;     // of a weight gradient's largest launch
};

struct Resources {
  int multiprocessors = 0;
  int64_t scratch_bytes = 0;
};

// How these kernels compare with cuDNN's on a shape, as measured on an H200.
enum class Suitability : uint8_t { kPoor, kWorthTiming, kGood };
Suitability suitability_of(const kernels::ConvolutionOperands& c);
inline bool is_worth_compiling(const kernels::ConvolutionOperands& c, bool will_be_timed) {
  return suitability_of(c) >= (will_be_timed ? Suitability::kWorthTiming : Suitability::kGood);
}

// With up to 32 channels, neighbouring rows can share a product. A tile is then one row of several images.
bool may_gain_from_stacked_rows(const kernels::ConvolutionOperands& c);

// Split sums give work to the whole card where there are few tiles. A weight gradient's are always split.
enum class Variant : uint8_t { kPlain, kStackedRows, kSplitSums };

// Nothing if the kernels do not cover this convolution.
std::optional<KernelSource> source_for(const kernels::ConvolutionOperands& c, const Resources& resources,
                                       Variant variant = Variant::kPlain);

}  // namespace cortado::cuda::hopper
