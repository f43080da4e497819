// The host's side of convolution_store.cuh and convolution_split.cuh.
#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/hopper/convolution_design.h"

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kStore =
#include "hopper_convolution_store.inc"
    ;
constexpr const char* kSplit =
#include "hopper_convolution_split.inc"
    ;

}  // namespace

std::optional<KernelSource> convolution_source(const Problem& p, const Resources& resources, bool is_split) {
  using Ending = ConvolutionDesign::Ending;
  const ConvolutionDesign design(p, is_split ? Ending::kSplit : Ending::kStore, resources);
  const int64_t scratch_bytes = design.packed_bytes() + design.partial_bytes();
  if (!design.fits() || scratch_bytes > resources.scratch_bytes) return std::nullopt;
  const dim3 grid = design.grid(resources.multiprocessors, resources.multiprocessors);
  const std::string text = design.text() + (is_split ? kSplit : kStore);
  const auto finish = [=](KernelCompiler& compiler, std::byte* scratch) {
    const ConvolutionArguments arguments = design.arguments(scratch);
    std::vector<Enqueue> steps = {design.prepare_packing(compiler, text, arguments)};
    const auto add = [&](const char* name, dim3 blocks) {
      Kernel kernel = compiler.get(text, name);
      kernel.reserve_shared_memory(design.shared_bytes());
      steps.emplace_back(
          [=](cudaStream_t stream) { kernel.launch(blocks, kConvolutionThreads, &arguments, stream, true); });
    };
    add("convolve", grid);
    std::string name = fmt::format("halo tiles of {}x{}", design.tile_height(), kTileWidth);
    if (is_split) {
      add("merge", grid.x);
      name = fmt::format("split {}, in {} parts", name, design.splits());
    }
    return Launch{in_turn(std::move(steps)), name, scratch_bytes};
  };
  return KernelSource{{text}, finish, is_split ? design.split_cycles() : 0};
}

}  // namespace cortado::cuda::hopper
