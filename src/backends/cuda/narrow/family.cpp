#include "backends/cuda/narrow/family.h"

#include <algorithm>

#include "backends/cuda/cudnn_weaknesses.h"
#include "backends/cuda/narrow/cost.h"
#include "backends/cuda/narrow/search.h"
#include "backends/cuda/on_demand.h"
#include "ir/fusion.h"

namespace cortado::cuda::narrow {
namespace {

using kernels::divide_up;

// Without a time to beat, a rule compiles these only for few channels and a long op.
bool suits_rule(const kernels::ConvolutionOperands& c) {
  if (has_unusual_groups(c)) return true;
  const int least = std::min(c.x_channels, c.y_channels) / c.groups,
            most = std::max(c.x_channels, c.y_channels) / c.groups;
  const double elements = c.images * (1.0 * c.x_places * c.x_channels + 1.0 * c.y_places * c.y_channels);
  const double products = 1.0 * c.images * c.y_places * c.taps * c.x_channels * c.y_channels / c.groups;
  if (elements < 8e6 && products < 1e9) return false;
  if (c.groups > 1 && most == 1) return false;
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

// The model is an H200's, and other cards may have slower products.
float expected_milliseconds(const Device& device, const Operands& operands, const Design& design) {
  constexpr double kFlopsOfMultiprocessor = 4e12;
  const double slowness = std::max(kFlopsOfMultiprocessor * operands.multiprocessors / device.peaks().half_flops, 1.0);
  return std::max(static_cast<float>(slowness * estimated_milliseconds(design, operands.multiprocessors)),
                  device.least_milliseconds_to_move(operands));
}

}  // namespace

Family family(Device& device, const Operands& operands, int64_t scratch_limit) {
  const OnDemand<Design> designs(
      [&device, &operands, scratch_limit] { return designs_of(device, operands, scratch_limit); });
  Family family = designs.family("narrow", kMostDesigns, [&device, &operands](const Design& design) {
    return prepare(device.compiler(), operands, design);
  });
  const kernels::ConvolutionOperands c = convolution_of(operands);
  family.is_by_rule = suits_rule(c);
  // Nothing else may apply there but cuDNN, which would take seconds to time.
  if (has_unusual_groups(c)) return family;
  family.most_tried = 2;  // the third seldom wins by enough to be worth its compiling
  designs.leave_for_second_round(
      family, [&device, &operands](const Design& design) { return expected_milliseconds(device, operands, design); },
      [&device](const Design& design) { device.compiler().request({design.text()}); });
  return family;
}

std::vector<std::string> kernel_texts(const Device& device, const Operands& operands, int64_t scratch_limit) {
  std::vector<std::string> texts;
  if (!has_unusual_groups(convolution_of(operands))) return texts;
  for (const Design& design : designs_of(device, operands, scratch_limit)) texts.push_back(design.text());
  return texts;
}

}  // namespace cortado::cuda::narrow
