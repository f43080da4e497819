#include "backends/cuda/depthwise/family.h"

#include <algorithm>
#include <climits>
#include <limits>

#include "backends/cuda/depthwise/banded_design.h"
#include "backends/cuda/depthwise/banded_layout.h"
#include "backends/cuda/depthwise/design.h"
#include "backends/cuda/depthwise/planar_launch.h"
#include "backends/cuda/on_demand.h"
#include "backends/cuda/own_kernels.h"

namespace cortado::cuda::depthwise {
namespace {

using kernels::divide_up;

std::optional<Launch> ready_launch(const Operands& operands) {
  return prepare_depthwise_convolution(*operands.op.as<ConvolutionOp>(), operands);
}

std::vector<Design> designs_of(const Operands& operands) {
  const kernels::ConvolutionOperands c = convolution_of(operands);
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
  std::byte* const result = operands.output(0);
  const int64_t zeroed_bytes = design.leaves_gaps ? operands.bound.program().bytes_of(operands.op.outputs[0]) : 0;
  const auto enqueue = [=](cudaStream_t stream) {
    if (zeroed_bytes > 0) CORTADO_CUDA_CHECK(cudaMemsetAsync(result, 0, zeroed_bytes, stream));
    pack.launch(divide_up(weights, kThreads), kThreads, &parts[0].arguments, stream, false);
    for (const Ready& part : parts) part.kernel.launch(part.blocks, kThreads, &part.arguments, stream, true);
  };
  return {enqueue, design.name, int64_t{4} * weights};
}

// `sum_tiles` leaves a weight gradient for each part in the scratch.
Launch summed_and_merged(Device& device, const std::string& text, const Kernel& sum_tiles, dim3 grid, int threads,
                         const Arguments& arguments, int weights) {
  const auto enqueue = [=, merge = device.compiler().get(text, "merge")](cudaStream_t stream) {
    sum_tiles.launch(grid, threads, &arguments, stream, false);
    merge.launch(divide_up(weights, kMergedWeights), kMergedWeights * kMergeLanes, &arguments, stream, true);
  };
  return {.enqueue = enqueue, .scratch_bytes = int64_t{4} * weights * arguments.parts};
}

// All workers get about as many tiles, and run at once.
Launch prepare_weight_gradient(Device& device, const Operands& operands, const Design& design, int weights,
                               int64_t most_parts) {
  const Part& part = design.parts[0];
  const Kernel sum_tiles = device.compiler().get(part.text, "sum_tiles");
  Arguments arguments = with_scratch(part.arguments, operands);
  const int slices = divide_up(part.groups, part.slice), rounds = divide_up(arguments.tiles, kThreads / part.slice);
  const int resident = sum_tiles.resident_blocks(kThreads) * operands.multiprocessors;
  // Where one part takes much of the card, several waves of blocks leave less of it idle.
  const int fitting = resident / (slices * part.bands),
            wanted = fitting >= 6 ? fitting : 6 * resident / (slices * part.bands);
  const auto room = static_cast<int>(std::clamp<int64_t>(wanted, 1, most_parts));
  arguments.parts = divide_up(rounds, divide_up(rounds, room));
  Launch launch = summed_and_merged(device, part.text, sum_tiles, dim3(slices, part.bands, arguments.parts), kThreads,
                                    arguments, weights);
  launch.kernel = design.name;
  return launch;
}

std::optional<Launch> prepare(Device& device, const Operands& operands, const Design& design, int64_t scratch_limit) {
  const Arguments& arguments = design.parts[0].arguments;
  const int weights = arguments.all_taps * arguments.columns.input_offset;
  const int64_t copies = scratch_limit / 4 / weights;
  if (copies == 0) return std::nullopt;
  return operands.op.as<ConvolutionOp>()->kind == ConvolutionOp::Kind::kWeightGradient
             ? prepare_weight_gradient(device, operands, design, weights, copies)
             : prepare_convolution(device, operands, design, weights);
}

Family compiled_family(Device& device, const Operands& operands, const std::vector<Design>& designs,
                       int64_t scratch_limit) {
  const auto size = static_cast<int>(designs.size());
  const auto build = [&device, &operands, designs, scratch_limit](int index) {
    return prepare(device, operands, designs[index], scratch_limit);
  };
  return {"depthwise", [size] { return size; }, build, size};
}

// `loose_cost` is that of the best design with a loose fit.
Family fitted_family(Device& device, const Operands& operands, double loose_cost, int64_t scratch_limit) {
  const OnDemand<Design> designs(
      [&operands] { return designs_for(convolution_of(operands), operands.multiprocessors, Fit::kExact); });
  Family family = designs.family("fitted", 1, [&device, &operands, scratch_limit](const Design& design) {
    return prepare(device, operands, design, scratch_limit);
  });
  family.is_by_rule = false;
  const auto expect = [&device, &operands, loose_cost](const Design& design) {
    constexpr double kShareOfPeak = 0.65;
    if (design.cost > 0.95 * loose_cost) return std::numeric_limits<float>::infinity();
    const double instructions_per_second = kShareOfPeak * device.peaks().fp32_flops / 2;
    return std::max(static_cast<float>(1e3 * design.cost / instructions_per_second),
                    device.least_milliseconds_to_move(operands));
  };
  designs.leave_for_second_round(family, expect, [&device](const Design& design) {
    for (const Part& part : design.parts) device.compiler().request({part.text});
  });
  return family;
}

std::vector<banded::Design> banded_designs_of(const Device& device, const Operands& operands) {
  if (device.properties().major < 8) return {};
  return banded::designs_for(convolution_of(operands), operands.multiprocessors,
                             static_cast<int>(device.properties().sharedMemPerBlockOptin));
}

// Into how many parts to cut the tiles. A block's start takes about as long as two tiles.
int fastest_parts(const banded::Design& design, int resident_blocks, int most_parts) {
  const auto time = [&](int parts) {
    return int64_t{divide_up(design.slices * design.bands * parts, resident_blocks)} *
           (divide_up(design.arguments.tiles, parts) + 2);
  };
  int best = 1;
  for (int parts = 2; parts <= std::min({most_parts, design.arguments.tiles, resident_blocks}); ++parts) {
    if (time(parts) < time(best)) best = parts;
  }
  return best;
}

std::optional<Launch> prepare_banded(Device& device, const Operands& operands, const banded::Design& design,
                                     int64_t scratch_limit) {
  const kernels::ConvolutionOperands c = convolution_of(operands);
  const bool is_weight_gradient = c.kind == ConvolutionOp::Kind::kWeightGradient;
  const int weights = c.taps * c.groups;
  const auto most_parts =
      static_cast<int>(is_weight_gradient ? std::min<int64_t>(scratch_limit / 4 / weights, INT_MAX) : INT_MAX);
  if (most_parts == 0) return std::nullopt;
  Kernel kernel = device.compiler().get(design.text, is_weight_gradient ? "sum_tiles" : "convolve");
  kernel.reserve_shared_memory(design.shared_bytes);
  Arguments arguments = with_scratch(design.arguments, operands);
  arguments.parts =
      fastest_parts(design, kernel.resident_blocks(banded::kBlockThreads) * operands.multiprocessors, most_parts);
  const dim3 grid(design.slices, design.bands, arguments.parts);
  Launch launch =
      is_weight_gradient
          ? summed_and_merged(device, design.text, kernel, grid, banded::kBlockThreads, arguments, weights)
          : Launch{[=](cudaStream_t stream) { kernel.launch(grid, banded::kBlockThreads, &arguments, stream, false); }};
  launch.kernel = design.name;
  return launch;
}

std::vector<planar::Design> planar_designs_of(const Device& device, const Operands& operands, int64_t scratch_limit) {
  if (device.properties().major < 8) return {};
  return planar::designs_for(convolution_of(operands), operands.multiprocessors, scratch_limit);
}

Family planar_family(Device& device, const Operands& operands, int64_t scratch_limit) {
  const OnDemand<planar::Design> designs(
      [&device, &operands, scratch_limit] { return planar_designs_of(device, operands, scratch_limit); });
  Family family = designs.family("planar", planar::kMostDesigns, [&device, &operands](const planar::Design& design) {
    return planar::prepare(device.compiler(), convolution_of(operands), design, operands.scratch.data());
  });
  if (!planar::is_worth_timing(convolution_of(operands))) family.most_tried = 0;
  return family;
}

}  // namespace

std::vector<std::string> kernel_texts(const Device& device, const Operands& operands, int64_t scratch_limit,
                                      bool tune) {
  std::vector<std::string> texts;
  if (!tune && ready_launch(operands)) return texts;
  for (const Design& design : designs_of(operands)) {
    for (const Part& part : design.parts) texts.push_back(part.text);
    if (!tune) break;
  }
  if (tune && banded::is_worth_timing(convolution_of(operands))) {
    for (const banded::Design& design : banded_designs_of(device, operands)) texts.push_back(design.text);
  }
  if (tune && planar::is_worth_timing(convolution_of(operands))) {
    for (const planar::Design& design : planar_designs_of(device, operands, scratch_limit))
      texts.push_back(design.text);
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
    result.push_back(fitted_family(device, operands, designs[0].cost, scratch_limit));
  }
  // These come last, so that no choice by rule compiles a kernel for each shape.
  if (const std::vector<banded::Design> designs = banded_designs_of(device, operands); !designs.empty()) {
    const auto size = static_cast<int>(designs.size());
    const auto build = [&device, &operands, designs, scratch_limit](int index) {
      return prepare_banded(device, operands, designs[index], scratch_limit);
    };
    result.push_back(
        {"banded", [size] { return size; }, build, banded::is_worth_timing(convolution_of(operands)) ? size : 0});
  }
  if (planar::is_covered(convolution_of(operands))) result.push_back(planar_family(device, operands, scratch_limit));
  return result;
}

}  // namespace cortado::cuda::depthwise
