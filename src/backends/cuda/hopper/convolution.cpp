// The host's side of convolution.cuh.
#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/hopper/parts.h"

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kKernels =
#include "hopper_convolution.inc"
    ;

// Each is a kernel to compile, so there are few. The last makes the widest product that there is.
constexpr int kTileHeights[] = {8, 14, 20, 24, 28, 32};
constexpr int kTapBytes = kGroupChannels * kChunkBytes;

// A data gradient is a convolution of dy, with the filter turned round and the channels' parts swapped.
ConvolutionArguments arguments_of(const kernels::ConvolutionOperands& c, const Images& input, const Images& output) {
  const int column = c.x_channels, row = c.axes[1].kernel * column, filter = c.taps * column;
  const bool is_forward = c.kind == ConvolutionOp::Kind::kForward;
  const auto first_tap = [&](const auto& axis) { return is_forward ? -axis.pad : axis.pad - (axis.kernel - 1); };
  return {.weights = c.w,
          .bias = c.bias,
          .output = output.address,
          .strides = is_forward ? WeightStrides{0, filter, 1, row, column}
                                : WeightStrides{filter - column, 1, filter, -row, -column},
          .height = output.height,
          .width = output.width,
          .a_channels = output.channels,
          .b_channels = input.channels,
          .a_blocks = divide_up(output.channels, kGroupChannels),
          .chunks = divide_up(input.channels, kChunkBytes / static_cast<int>(size_of(c.dtype))),
          .top = first_tap(c.axes[0]),
          .left = first_tap(c.axes[1]),
          .relu = c.relu};
}

// How a block's shared memory is split, for one height of the tiles.
struct Layout {
  Box box;
  int tile_height, input_slot_bytes, input_slots, weight_slot_bytes, weight_slots;

  Layout(const kernels::ConvolutionOperands& c, int height)
      : box{height + c.axes[0].kernel - 1, kTileWidth + c.axes[1].kernel - 1,
            kChunkBytes / static_cast<int>(size_of(c.dtype)), true},
        tile_height(height),
        input_slot_bytes(swizzle_aligned(box.height * box.width * kChunkBytes)),
        input_slots(std::clamp(kTileMemoryBytes * 2 / 3 / (kConvolutionGroups * input_slot_bytes), 2, 4)),
        weight_slot_bytes(c.axes[1].kernel * kTapBytes),
        weight_slots(std::min((kTileMemoryBytes - input_bytes()) / weight_slot_bytes, 8)) {}

  int input_bytes() const { return kConvolutionGroups * input_slots * input_slot_bytes; }
  int bytes() const { return input_bytes() + weight_slots * weight_slot_bytes; }
};

int64_t tasks_of(const Tiling& tiling, int a_blocks) {
  return int64_t{divide_up(tiling.count, kConvolutionGroups)} * a_blocks;
}

// The one that leaves the busiest block the least to do.
Layout choose_layout(const kernels::ConvolutionOperands& c, const Images& output, int a_blocks, int multiprocessors) {
  const auto cost = [&](int height) {
    const int64_t tasks = tasks_of(tiling_of(c.images, output.height, output.width, height), a_blocks);
    // A narrow product waits for the weights.
    return (tasks + multiprocessors - 1) / multiprocessors * (std::max(height, 12) + 2);
  };
  int best = kTileHeights[0];
  for (const int height : kTileHeights) {
    if (Layout(c, height).weight_slots >= 2 && cost(height) < cost(best)) best = height;
  }
  return {c, best};
}

}  // namespace

std::optional<Draft> draft_convolution(const kernels::ConvolutionOperands& c, const Resources& resources) {
  const bool is_forward = c.kind == ConvolutionOp::Kind::kForward;
  const Images input = is_forward ? x_of(c) : y_of(c), output = is_forward ? y_of(c) : x_of(c);
  ConvolutionArguments arguments = arguments_of(c, input, output);
  const int64_t packed_bytes = int64_t{arguments.a_blocks} * arguments.chunks * c.taps * kTapBytes;
  if (c.result_type != c.dtype || (c.bias != nullptr && c.bias_type != c.dtype) ||
      packed_bytes > resources.scratch_bytes) {
    return std::nullopt;
  }
  const Layout layout = choose_layout(c, output, arguments.a_blocks, resources.multiprocessors);
  arguments.tiling = tiling_of(c.images, output.height, output.width, layout.tile_height);
  const dim3 pack_grid(c.taps, arguments.chunks, arguments.a_blocks);
  const dim3 grid(std::min<int64_t>(tasks_of(arguments.tiling, arguments.a_blocks), resources.multiprocessors));

  const int columns = layout.tile_height * kTileWidth;
  const std::string text = preamble({c.dtype, columns, columns, false}, {{"kRows", c.axes[0].kernel},
                                                                         {"kColumns", c.axes[1].kernel},
                                                                         {"kTileHeight", layout.tile_height},
                                                                         {"kInputSlots", layout.input_slots},
                                                                         {"kInputSlotBytes", layout.input_slot_bytes},
                                                                         {"kWeightSlots", layout.weight_slots}}) +
                           kKernels;
  const auto finish = [=](KernelCompiler& compiler, std::byte* scratch) mutable {
    arguments.input = map_for_boxes(input, layout.box);
    arguments.packed_weights = scratch;
    const Kernel pack = compiler.get(text, "pack");
    Kernel convolve = compiler.get(text, "convolve");
    convolve.reserve_shared_memory(layout.bytes() + kSwizzleAlignment);
    const auto enqueue = [=](cudaStream_t stream) {
      pack.launch(pack_grid, kPackThreads, &arguments, stream, false);
      convolve.launch(grid, (kConvolutionGroups + 1) * kGroupThreads, &arguments, stream, true);
    };
    return Launch{enqueue, fmt::format("halo tiles of {}x{}", layout.tile_height, kTileWidth), packed_bytes};
  };
  return Draft{text, finish};
}

}  // namespace cortado::cuda::hopper
