#include "backends/cuda/depthwise/planar_launch.h"

#include <algorithm>

namespace cortado::cuda::depthwise::planar {

Launch prepare(KernelCompiler& compiler, const kernels::ConvolutionOperands& c, const Design& design,
               std::byte* scratch) {
  std::byte* const filters = scratch + design.input_bytes + design.output_bytes;
  PlanarArguments p{design.arguments, scratch, scratch + design.input_bytes, reinterpret_cast<unsigned*>(filters)};
  p.tensors.scratch = reinterpret_cast<float*>(filters);

  std::vector<Enqueue> steps;
  const auto add = [&](const char* name, int64_t threads, int block = kPlanarThreads) {
    steps.emplace_back([=, kernel = compiler.get(design.text, name)](cudaStream_t stream) {
      kernel.launch(static_cast<unsigned>((threads - 1) / block + 1), block, &p, stream, true);
    });
  };
  const bool is_weight_gradient = c.kind == ConvolutionOp::Kind::kWeightGradient;
  for (int next = 0; next < c.groups; next += design.channels) {
    // The last slice may repeat some channels of the one before.
    const int64_t first = std::min(next, c.groups - design.channels);
    p.tensors.input = static_cast<const std::byte*>(design.arguments.input) + first * size_of(c.dtype);
    p.tensors.output = static_cast<std::byte*>(design.arguments.output) + first * size_of(c.dtype);
    p.tensors.weights = static_cast<std::byte*>(c.w) + first * c.taps * size_of(c.result_type);
    if (!is_weight_gradient) add("pack", design.filter_bytes / 4);
    for (p.first_bundle = 0; p.first_bundle < design.bundles; p.first_bundle += design.chunk) {
      p.bundles = std::min(design.chunk, design.bundles - p.first_bundle);
      add("copy_input", design.input_threads * p.bundles);
      if (!is_weight_gradient) add("convolve", 32 * design.warps * p.bundles);
      add("copy_output", design.output_threads * p.bundles);
      if (is_weight_gradient) add("sum_tiles", 32 * design.warps);
    }
    // This takes only the first member of the arguments.
    if (is_weight_gradient) add("merge", int64_t{c.taps} * design.channels * kMergeLanes, kMergedWeights * kMergeLanes);
  }
  return {in_turn(std::move(steps)), design.name, design.input_bytes + design.output_bytes + design.filter_bytes};
}

}  // namespace cortado::cuda::depthwise::planar
