#include "backends/cuda/depthwise/family.h"

#include <algorithm>

#include "backends/cuda/depthwise/design.h"
#include "backends/cuda/own_kernels.h"
#include "backends/kernel_operands.h"

namespace cortado::cuda::depthwise {
namespace {

using kernels::divide_up;

std::optional<Launch> ready_launch(const Operands& operands) {
  return prepare_depthwise_convolution(*operands.op.as<ConvolutionOp>(), operands);
}

std::vector<Design> designs_of(const Operands& operands) {
  const kernels::ConvolutionOperands c = kernel_operands(*operands.op.as<ConvolutionOp>(), operands.op, operands.bound);
  // A 3 x 3 filter waits for memory, which leaves too little to gain for the time that compiling takes.
  if (c.taps <= 9 && ready_launch(operands)) return {};
  return designs_for(c, operands.multiprocessors);
}

Arguments with_scratch(Arguments arguments, const Operands& operands) {
  arguments.scratch = reinterpret_cast<float*>(operands.scratch.data());
  return arguments;
}

// Forward, or the data gradient.
Launch prepare_convolution(Device& device, const Operands& operands, const Design& design, int weights) {
  struct Ready {
    Kernel kernel;
    Arguments arguments;
    int blocks;
  };
  std::vector<Ready> parts;
  parts.reserve(design.parts.size());
  for (const Part& part : design.parts) {
    const int64_t threads = int64_t{part.arguments.tiles} * part.groups;
    parts.push_back({device.compiler().get(part.text, "convolve"), with_scratch(part.arguments, operands),
                     static_cast<int>((threads + kThreads - 1) / kThreads)});
  }
  const Kernel pack = device.compiler().get(design.parts[0].text, "pack");
  const auto enqueue = [=](cudaStream_t stream) {
    pack.launch(divide_up(weights, kThreads), kThreads, &parts[0].arguments, stream, false);
    for (const Ready& part : parts) part.kernel.launch(part.blocks, kThreads, &part.arguments, stream, true);
  };
  return {enqueue, design.name, int64_t{4} * weights};
}

// All workers get about as many tiles, and run at once.
Launch prepare_weight_gradient(Device& device, const Operands& operands, const Design& design, int weights,
                               int64_t most_parts) {
  const Part& part = design.parts[0];
  const Kernel sum_tiles = device.compiler().get(part.text, "sum_tiles"),
               merge = device.compiler().get(part.text, "merge");
  Arguments arguments = with_scratch(part.arguments, operands);
  const int slices = divide_up(part.groups, part.slice), rounds = divide_up(arguments.tiles, kThreads / part.slice);
  const int resident = sum_tiles.resident_blocks(kThreads) * operands.multiprocessors;
  // Where one part takes much of the card, several waves of blocks leave less of it idle.
  const int fitting = resident / (slices * part.bands),
            wanted = fitting >= 6 ? fitting : 6 * resident / (slices * part.bands);
  const auto room = static_cast<int>(std::clamp<int64_t>(wanted, 1, most_parts));
  arguments.parts = divide_up(rounds, divide_up(rounds, room));
  const auto enqueue = [=, grid = dim3(slices, part.bands, arguments.parts)](cudaStream_t stream) {
    sum_tiles.launch(grid, kThreads, &arguments, stream, false);
    merge.launch(divide_up(weights, kMergedWeights), kMergedWeights * kMergeLanes, &arguments, stream, true);
  };
  return {enqueue, design.name, int64_t{4} * weights * arguments.parts};
}

Family compiled_family(Device& device, const Operands& operands, const std::vector<Design>& designs,
                       int64_t scratch_limit) {
  const auto size = static_cast<int>(designs.size());
  const auto build = [&device, &operands, designs, scratch_limit](int index) -> std::optional<Launch> {
    const Design& design = designs[index];
    const Arguments& arguments = design.parts[0].arguments;
    const int weights = arguments.all_taps * arguments.columns.input_offset;
    const int64_t copies = scratch_limit / 4 / weights;
    if (copies == 0) return std::nullopt;
    return operands.op.as<ConvolutionOp>()->kind == ConvolutionOp::Kind::kWeightGradient
               ? prepare_weight_gradient(device, operands, design, weights, copies)
               : prepare_convolution(device, operands, design, weights);
  };
  return {"depthwise", [size] { return size; }, build, size};
}

}  // namespace

std::vector<std::string> kernel_texts(const Operands& operands, bool tune) {
  std::vector<std::string> texts;
  if (!tune && ready_launch(operands)) return texts;
  for (const Design& design : designs_of(operands)) {
    for (const Part& part : design.parts) texts.push_back(part.text);
    if (!tune) break;
  }
  return texts;
}

std::vector<Family> families(Device& device, const Operands& operands, int64_t scratch_limit) {
  std::vector<Family> result;
  if (const std::optional<Launch> ready = ready_launch(operands)) {
    result.push_back({"depthwise-ready", [] { return 1; }, [ready](int) { return ready; }});
  }
  if (const std::vector<Design> designs = designs_of(operands); !designs.empty()) {
    result.push_back(compiled_family(device, operands, designs, scratch_limit));
  }
  return result;
}

}  // namespace cortado::cuda::depthwise
