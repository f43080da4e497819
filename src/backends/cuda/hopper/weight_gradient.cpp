// The host's side of weight_gradient.cuh.
#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "backends/cuda/hopper/parts.h"

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kKernels =
#include "hopper_weight_gradient.inc"
    ;

constexpr int kWidestProduct = 224;  // whose sums leave a thread enough registers
// Even, since a narrow product takes two rows at once. Each is a kernel to compile, so there are few.
constexpr int kTileHeights[] = {4, 8, 14, 16};

// Which operand is a, and how large the pieces are.
struct Design {
  bool a_is_x;
  Images a, b;
  int b_channels;             // that a block of a meets
  int planes, rows, columns;  // of the filter
  int stack, block_channels, tile_height;
  Tiling tiling;

  int bands() const { return divide_up(columns, kMostBandColumns); }
  int band_columns() const { return divide_up(columns, bands()); }
  int product_width() const { return rows * block_channels; }
  // The assembler wants each instruction to fit the registers that a thread starts with.
  int columns_at_once() const { return product_width() <= 192 ? product_width() : 128; }
  int a_blocks() const { return divide_up(a.channels, kWarpgroupChannels); }
  int b_blocks() const { return divide_up(b_channels, block_channels); }
  int channel_blocks() const { return a_blocks() * b_blocks() * divide_up(planes, stack); }

  Box a_box() const {
    return {tile_height,
            kTileWidth + band_columns() - 1,
            stack_box_channels(stack, a.element_bytes()),
            true,
            tiling.row_step,
            tiling.column_step};
  }
  Box b_box() const {
    return {tile_height + rows - 1, kTileWidth,      block_channels,
            a.dtype != DType::kF32, tiling.row_step, tiling.column_step};
  }
  int bytes_of(const Box& box) const {
    return swizzle_aligned(box.height * box.width * box.channels * a.element_bytes());
  }
  int slot_bytes() const { return kWarpgroupChannels / a_box().channels * bytes_of(a_box()) + bytes_of(b_box()); }
  // The two halves of a narrow product share rows of b. compute-sanitizer takes them to lie apart, and wants the room.
  int spare_bytes() const { return a.dtype == DType::kF32 ? 0 : product_width() * 16; }
  int slots() const { return std::min((kTileMemoryBytes - spare_bytes()) / slot_bytes(), 6); }
  int64_t partial_bytes() const { return int64_t{kWarpgroupChannels} * product_width() * 4; }

  // In proportion to the time: padding counts, and so do the bringing of a and the start of a tile.
  double cost() const {
    return static_cast<double>(channel_blocks()) * tiling.count * (tile_height + 1) * (product_width() + 48);
  }
};

std::optional<Design> choose_design(const Problem& p) {
  std::optional<Design> best;
  for (const bool a_is_x : {false, true}) {
    for (const int block_channels : {64, 32, 16}) {
      for (const int height : kTileHeights) {
        const Images &a = a_is_x ? p.x : p.y, &b = a_is_x ? p.y : p.x;
        const Design design{a_is_x,
                            a,
                            b,
                            p.channels_met(a_is_x),
                            p.planes.taps,
                            p.rows.taps,
                            p.columns.taps,
                            p.stack_for(a),
                            block_channels,
                            height,
                            p.tiling(a.count, b.planes, a.height, b.width, height)};
        if (design.product_width() > kWidestProduct || design.slots() < 3) continue;
        if (!best || design.cost() < best->cost()) best = design;
      }
    }
  }
  return best;
}

// Gives each band blocks in proportion to its columns, so that all end together.
std::vector<Band> share_out(const Design& design, int blocks) {
  std::vector<Band> bands;
  Band band{};
  for (int left = design.bands(); left > 0; --left) {
    band.columns = divide_up(design.columns - band.first_column, left);
    band.splits = std::clamp(blocks / design.channel_blocks() * band.columns / design.columns, 1, design.tiling.count);
    bands.push_back(band);
    band.first_column += band.columns;
    band.first_block += band.splits * design.channel_blocks();
    band.first_partial += band.splits * design.channel_blocks() * band.columns;
  }
  return bands;
}

int blocks_of(const Design& design, const std::vector<Band>& bands) {
  return bands.back().first_block + bands.back().splits * design.channel_blocks();
}

int64_t scratch_bytes_of(const Design& design, const std::vector<Band>& bands) {
  const Band& last = bands.back();
  return (last.first_partial + int64_t{last.splits} * design.channel_blocks() * last.columns) * design.partial_bytes();
}

// Along the axis on which dy is shifted, the filter is turned round.
WeightGradientArguments arguments_of(const Problem& p, const Design& design) {
  return {.result = p.weights,
          .layout = p.weight_layout(design.a_is_x, /*turn_rows=*/design.a_is_x, /*turn_columns=*/!design.a_is_x),
          .tiling = design.tiling,
          .a_blocks = design.a_blocks(),
          .b_blocks = design.b_blocks(),
          .channel_blocks = design.channel_blocks(),
          .plane_dilation = p.planes.dilation,
          .a_front = -(design.a_is_x ? p.planes.pad : p.planes.turned_pad()),
          .a_left = -(design.a_is_x ? p.columns.pad : p.columns.turned_pad()),
          .b_top = -(design.a_is_x ? p.rows.turned_pad() : p.rows.pad)};
}

}  // namespace

std::optional<KernelSource> weight_gradient_source(const Problem& p, const Resources& resources) {
  const std::optional<Design> chosen = choose_design(p);
  if (!chosen || chosen->channel_blocks() * chosen->partial_bytes() * chosen->columns > resources.scratch_bytes) {
    return std::nullopt;
  }
  const Design& design = *chosen;
  std::vector<Band> bands;
  for (int blocks = resources.multiprocessors;
       bands.empty() || scratch_bytes_of(design, bands) > resources.scratch_bytes; --blocks) {
    bands = share_out(design, blocks);
  }
  WeightGradientArguments arguments = arguments_of(p, design);
  std::ranges::copy(bands, arguments.bands);
  const dim3 grid(blocks_of(design, bands));
  const dim3 merge_grid(design.product_width() / 2, design.channel_blocks(), design.columns);
  const int merge_threads = 32 * std::min(divide_up(bands[0].splits, 8), kMostMergeLanes);

  const std::string text = fmt::format("typedef {} Result;\n", name_of(p.result_type)) +
                           preamble({p.x.dtype, design.product_width(), design.columns_at_once(), true},
                                    {{"kStack", design.stack},
                                     {"kRows", design.rows},
                                     {"kBandColumns", design.band_columns()},
                                     {"kTileHeight", design.tile_height},
                                     {"kBlockChannels", design.block_channels},
                                     {"kBoxBytes", design.bytes_of(design.a_box())},
                                     {"kSlotBytes", design.slot_bytes()},
                                     {"kSlots", design.slots()}}) +
                           kKernels;
  const auto finish = [=](KernelCompiler& compiler, std::byte* scratch) mutable {
    arguments.a = map_for_boxes(design.a, design.a_box(), Use::kLoads);
    arguments.b = map_for_boxes(design.b, design.b_box(), Use::kLoads);
    arguments.partials = scratch;
    const Kernel merge = compiler.get(text, "merge");
    Kernel sum_tiles = compiler.get(text, "sum_tiles");
    sum_tiles.reserve_shared_memory(design.slots() * design.slot_bytes() + design.spare_bytes() + kSwizzleAlignment);
    const auto enqueue = [=](cudaStream_t stream) {
      sum_tiles.launch(grid, (design.band_columns() + 1) * kWarpgroupThreads, &arguments, stream, false);
      merge.launch(merge_grid, merge_threads, &arguments, stream, true);
    };
    return Launch{enqueue, fmt::format("halo tiles of {}x{}, {} blocks", design.tile_height, kTileWidth, grid.x),
                  scratch_bytes_of(design, bands)};
  };
  return KernelSource{.texts = {text}, .finish = finish, .blocks = static_cast<int>(grid.x)};
}

}  // namespace cortado::cuda::hopper
