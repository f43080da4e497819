// The host's side of convolution_store.cuh.
#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/hopper/convolution_design.h"

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kEnding =
#include "hopper_convolution_store.inc"
    ;

}  // namespace

std::optional<KernelSource> convolution_source(const Problem& p, const Resources& resources) {
  const ConvolutionDesign design(p, ConvolutionDesign::Ending::kStore, resources.multiprocessors);
  if (!design.fits() || design.packed_bytes() > resources.scratch_bytes) return std::nullopt;
  const dim3 grid = design.grid(resources.multiprocessors, resources.multiprocessors);
  const std::string text = design.text() + kEnding;
  const auto finish = [=](KernelCompiler& compiler, std::byte* scratch) {
    const ConvolutionArguments arguments = design.arguments(scratch);
    Kernel convolve = compiler.get(text, "convolve");
    convolve.reserve_shared_memory(design.shared_bytes());
    const auto enqueue = [=, pack = design.prepare_packing(compiler, text, arguments)](cudaStream_t stream) {
      pack(stream);
      convolve.launch(grid, kConvolutionThreads, &arguments, stream, true);
    };
    return Launch{enqueue, fmt::format("halo tiles of {}x{}", design.tile_height(), kTileWidth), design.packed_bytes()};
  };
  return KernelSource{{text}, finish};
}

}  // namespace cortado::cuda::hopper
