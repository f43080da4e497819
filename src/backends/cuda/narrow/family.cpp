#include "backends/cuda/narrow/family.h"

#include <algorithm>

#include "backends/cuda/cudnn_weaknesses.h"
#include "backends/cuda/narrow/search.h"
#include "backends/kernel_operands.h"
#include "ir/fusion.h"

namespace cortado::cuda::narrow {
namespace {

using kernels::divide_up;

kernels::ConvolutionOperands convolution_of(const Operands& operands) {
  return kernel_operands(*operands.op.as<ConvolutionOp>(), operands.op, operands.bound);
}

// Wider products are faster on Hopper's own instructions, and a short op is not worth compiling for.
bool is_worth_timing(const kernels::ConvolutionOperands& c) {
  if (has_unusual_groups(c)) return true;
  const int least = std::min(c.x_channels, c.y_channels) / c.groups,
            most = std::max(c.x_channels, c.y_channels) / c.groups;
  const double elements = c.images * (1.0 * c.x_places * c.x_channels + 1.0 * c.y_places * c.y_channels);
  const double products = 1.0 * c.images * c.y_places * c.taps * c.x_channels * c.y_channels / c.groups;
  if (elements < 8e6 && products < 1e9) return false;
  // The banded kernels leave much of a block idle on so few channels.
  if (c.groups > 1 && most == 1) return c.groups <= 16 && c.taps >= 25 && c.taps <= 125;
  if (is_large_strided_volume(c)) return true;
  if (c.taps == 1) return most <= 32;
  // The halo kernels do not take such a dilation, and cuDNN's weight gradients are slow at it.
  const bool is_widely_dilated =
      std::any_of(c.axes, c.axes + c.rank, [](const auto& axis) { return axis.dilation > kLargestHaloDilation; });
  return least <= (is_widely_dilated && c.kind == ConvolutionOp::Kind::kWeightGradient ? 128 : 48);
}

std::vector<Design> designs_of(const Device& device, const Operands& operands, int64_t scratch_limit) {
  const cudaDeviceProp& card = device.properties();
  if (card.major < 8 || operands.bound.program().target.precision == Precision::kFp32) return {};
  return designs_for(convolution_of(operands),
                     {operands.multiprocessors, static_cast<int>(card.sharedMemPerBlockOptin), scratch_limit});
}

Launch prepare(KernelCompiler& compiler, const Operands& operands, const Design& d) {
  const kernels::ConvolutionOperands c = convolution_of(operands);
  const Arguments arguments{.input = d.problem.is_turned ? c.y : c.x,
                            .output = d.problem.is_turned ? c.x : c.y,
                            .weights = c.w,
                            .bias = c.bias,
                            .fragments = operands.scratch.data(),
                            .partials = operands.scratch.data() + d.fragment_bytes(),
                            .images = c.rank == 1 ? 1 : c.images,
                            .tiles = static_cast<int>(d.tiles),
                            .parts = d.sizes.parts};
  const std::string text = d.text();
  std::vector<Enqueue> steps;
  const auto add = [&](const char* name, int64_t x, int64_t y, int threads, int64_t shared_bytes = 0) {
    Kernel kernel = compiler.get(text, name);
    if (shared_bytes > 0) kernel.reserve_shared_memory(static_cast<int>(shared_bytes));
    steps.emplace_back(
        [=, grid = dim3(x, y)](cudaStream_t stream) { kernel.launch(grid, threads, &arguments, stream, true); });
  };
  if (d.problem.is_weight_gradient) {
    add("sum_tiles", d.blocks(), d.sizes.parts, d.threads(), d.shared_bytes());
    add("merge", d.blocks() * d.team_warps() * d.thread_sums() / 4, 1,
        32 * std::min(divide_up(d.sizes.parts, 8), kMostMergeLanes));
  } else {
    add("pack", (d.chunks * d.chunk_weight_bytes() / 4 - 1) / kPackThreads + 1, d.blocks(), kPackThreads);
    add("convolve", d.blocks(), d.sizes.parts, d.threads(), d.shared_bytes());
    if (d.sizes.splits > 1) add("merge", d.tiles, d.blocks() / d.sizes.splits, d.threads());
  }
  return {in_turn(std::move(steps)), d.name(), d.fragment_bytes() + d.partial_bytes()};
}

}  // namespace

Family family(Device& device, const Operands& operands, int64_t scratch_limit) {
  // The designs take a while to find, so that waits until the tuner asks.
  const auto build = [&device, &operands, scratch_limit](int index) -> std::optional<Launch> {
    const std::vector<Design> designs = designs_of(device, operands, scratch_limit);
    if (index >= std::ssize(designs)) return std::nullopt;
    return prepare(device.compiler(), operands, designs[index]);
  };
  return {"narrow", [] { return kMostDesigns; }, build, is_worth_timing(convolution_of(operands)) ? kMostDesigns : 0};
}

std::vector<std::string> kernel_texts(const Device& device, const Operands& operands, int64_t scratch_limit) {
  std::vector<std::string> texts;
  if (!is_worth_timing(convolution_of(operands))) return texts;
  for (const Design& design : designs_of(device, operands, scratch_limit)) texts.push_back(design.text());
  return texts;
}

}  // namespace cortado::cuda::narrow
