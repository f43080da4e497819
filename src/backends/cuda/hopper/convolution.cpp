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
constexpr int kLeastSlots = 2;  // of a ring
constexpr int kOutputStageBytes = kConvolvingWarpgroups * kPiecesPerWarpgroup * kPieceBytes;

int bytes_met(const Problem& p, const Images& input) { return p.channels_met(input) * input.element_bytes(); }

// Smaller chunks mean more waits, which pay where they spare a tenth of the products.
int chunk_bytes_for(int bytes) { return 10 * divide_up(bytes, 32) <= 18 * divide_up(bytes, 64) ? 32 : 64; }

// A data gradient is a convolution of dy, with the filter turned round and the channels' parts swapped.
ConvolutionArguments arguments_of(const Problem& p, const Images& input, const Images& output) {
  const bool is_turned = p.kind == ConvolutionOp::Kind::kDataGradient;
  return {.weights = p.weights,
          .bias = p.bias,
          .layout = p.weight_layout(/*a_is_x=*/is_turned, is_turned, is_turned),
          .a_channels = output.channels,
          .a_blocks = divide_up(output.channels, kWarpgroupChannels),
          .chunks = divide_up(bytes_met(p, input), chunk_bytes_for(bytes_met(p, input))),
          .plane_taps = p.planes.taps + p.stack_for(output) - 1,
          .plane_dilation = p.planes.dilation,
          .front = -(is_turned ? p.planes.turned_pad() : p.planes.pad),
          .top = -(is_turned ? p.rows.turned_pad() : p.rows.pad),
          .left = -(is_turned ? p.columns.turned_pad() : p.columns.pad),
          .relu = p.relu};
}

// How a block's shared memory is split.
struct Layout {
  FilterAxis rows, columns;
  int element_bytes, chunk_bytes, stack, tile_height;

  Box input_box() const {
    return {tile_height + rows.taps - 1,
            kTileWidth + columns.taps - 1,
            chunk_bytes / element_bytes,
            true,
            rows.dilation,
            columns.dilation};
  }
  Box output_box() const {
    int height = kPieceBytes / (kTileWidth * kWarpgroupChannels * element_bytes);
    while (tile_height % height != 0) --height;
    return {height, kTileWidth, stack_box_channels(stack, element_bytes), true, rows.dilation, columns.dilation};
  }
  int input_slot_bytes() const { return swizzle_aligned(input_box().height * input_box().width * chunk_bytes); }
  int tap_bytes() const { return kWarpgroupChannels * chunk_bytes; }
  int weight_slot_bytes() const { return columns.taps * tap_bytes(); }
  int input_slots() const {
    const int room =
        std::min(kTileMemoryBytes * 3 / 5, kTileMemoryBytes - kOutputStageBytes - kLeastSlots * weight_slot_bytes());
    return std::clamp(room / kConvolvingWarpgroups / input_slot_bytes(), kLeastSlots, 4);
  }
  int bytes_beside_weights() const {
    return kConvolvingWarpgroups * input_slots() * input_slot_bytes() + kOutputStageBytes;
  }
  int weight_slots() const { return std::min((kTileMemoryBytes - bytes_beside_weights()) / weight_slot_bytes(), 8); }
  int bytes() const { return bytes_beside_weights() + weight_slots() * weight_slot_bytes(); }
  bool fits() const { return weight_slots() >= kLeastSlots && input_box().is_possible(); }
};

Tiling tiling_of(const Problem& p, const Images& output, int tile_height) {
  return p.tiling(output.count, divide_up(output.planes, p.stack_for(output)), output.height, output.width,
                  tile_height);
}

int64_t tasks_of(const Tiling& tiling, int a_blocks) {
  return int64_t{divide_up(tiling.count, kConvolvingWarpgroups)} * a_blocks;
}

// The one that leaves the busiest block the least to do.
Layout choose_layout(const Problem& p, const Images& input, const Images& output, int multiprocessors) {
  const auto layout = [&](int height) {
    return Layout{p.rows, p.columns, input.element_bytes(), chunk_bytes_for(bytes_met(p, input)), p.stack_for(output),
                  height};
  };
  const int a_blocks = divide_up(output.channels, kWarpgroupChannels);
  const auto cost = [&](int height) {
    const int64_t tasks = tasks_of(tiling_of(p, output, height), a_blocks);
    // A narrow product waits for the weights.
    return (tasks + multiprocessors - 1) / multiprocessors * (std::max(height, 12) + 2);
  };
  int best = kTileHeights[0];
  for (const int height : kTileHeights) {
    if (layout(height).fits() && cost(height) < cost(best)) best = height;
  }
  return layout(best);
}

}  // namespace

std::optional<KernelSource> convolution_source(const Problem& p, const Resources& resources) {
  const bool is_forward = p.kind == ConvolutionOp::Kind::kForward;
  const Images input = is_forward ? p.x : p.y, output = is_forward ? p.y : p.x;
  ConvolutionArguments arguments = arguments_of(p, input, output);
  const Layout layout = choose_layout(p, input, output, resources.multiprocessors);
  const int taps = p.rows.taps * p.columns.taps;
  const int plane_chunks = arguments.plane_taps * arguments.chunks;
  const int64_t packed_bytes = int64_t{arguments.a_blocks} * plane_chunks * taps * layout.tap_bytes();
  if (!layout.fits() || packed_bytes > resources.scratch_bytes) return std::nullopt;
  arguments.tiling = tiling_of(p, output, layout.tile_height);
  const dim3 pack_grid(taps, plane_chunks, arguments.a_blocks);
  const dim3 grid(std::min<int64_t>(tasks_of(arguments.tiling, arguments.a_blocks), resources.multiprocessors));

  const int columns = layout.tile_height * kTileWidth;
  const std::string text =
      preamble({input.dtype, columns, columns, false}, {{"kStack", layout.stack},
                                                        {"kRows", p.rows.taps},
                                                        {"kColumns", p.columns.taps},
                                                        {"kTileHeight", layout.tile_height},
                                                        {"kPieceHeight", layout.output_box().height},
                                                        {"kChunkBytes", layout.chunk_bytes},
                                                        {"kInputSlots", layout.input_slots()},
                                                        {"kInputSlotBytes", layout.input_slot_bytes()},
                                                        {"kWeightSlots", layout.weight_slots()}}) +
      kKernels;
  const auto finish = [=](KernelCompiler& compiler, std::byte* scratch) mutable {
    arguments.input = map_for_boxes(input, layout.input_box(), Use::kLoads);
    arguments.output = map_for_boxes(output, layout.output_box(), Use::kStores);
    arguments.packed_weights = scratch;
    const Kernel pack = compiler.get(text, "pack");
    Kernel convolve = compiler.get(text, "convolve");
    convolve.reserve_shared_memory(layout.bytes() + kSwizzleAlignment);
    const auto enqueue = [=](cudaStream_t stream) {
      pack.launch(pack_grid, layout.tap_bytes() / 16, &arguments, stream, false);
      convolve.launch(grid, (kConvolvingWarpgroups + 1) * kWarpgroupThreads, &arguments, stream, true);
    };
    return Launch{enqueue, fmt::format("halo tiles of {}x{}", layout.tile_height, kTileWidth), packed_bytes};
  };
  return KernelSource{{text}, finish};
}

}  // namespace cortado::cuda::hopper
