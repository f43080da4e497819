#include "backends/cuda/narrow/cost.h"

#include <algorithm>
#include <cmath>

namespace cortado::cuda::narrow {
namespace {

using kernels::divide_up;

// Between a box and its tensor.
struct Traffic {
  double vectors = 0, sectors = 0, cache_lines = 0;
  double columns = 0;  // of vectors, for each of which a thread works out an address

  void add(const Traffic& more, double times = 1) {
    vectors += times * more.vectors, sectors += times * more.sectors;
    cache_lines += times * more.cache_lines, columns += times * more.columns;
  }
};

Traffic traffic_of(const Design& d, const Channels& channels, Side Line::*side) {
  double pixels = d.sizes.strips, real_pixels = pixels;
  for (const Line& line : d.lines) {
    const Side& own = line.*side;
    pixels *= own.extent;
    real_pixels *= std::min<double>(own.extent, 1.0 * own.size / line.lattices);
  }
  const int vector = d.problem.vector();
  const bool is_contiguous = channels.vectors * vector >= channels.all && d.lines[2].lattices == 1;
  const bool has_whole_sectors = is_contiguous || (channels.vectors % 2 == 0 && channels.band % (2 * vector) == 0);
  return {pixels * channels.vectors, real_pixels * (channels.vectors + (has_whole_sectors ? 0 : 1)) / 2,
          real_pixels * (is_contiguous ? channels.vectors / 8.0 : 1),
          pixels * channels.vectors / (d.lines[1].*side).extent};
}

// What a block does for one chunk of a tile.
struct Turn {
  double products, shared_cycles;  // of each warp
  Traffic fetched;
  double stored_sectors = 0;

  Turn(const Design& d, double tiles_of_block) : fetched(traffic_of(d, d.input, &Line::input)) {
    const Sizes& s = d.sizes;
    const Line& rows = d.lines[1];
    const int input_rows = (s.warp_rows - 1) * rows.stride + rows.taps;
    const Traffic output = traffic_of(d, d.output, &Line::output);
    if (d.problem.is_weight_gradient) {
      const double steps = divide_up(d.row_lines(), s.teams) * 8.0 / d.problem.vector();
      products = steps * s.warp_rows * rows.taps * s.sheaves * s.runs;
      shared_cycles = steps * (4 * input_rows * s.sheaves + 2 * s.warp_rows * s.runs);
      fetched.add(output);
    } else {
      const double steps = divide_up(d.terms(), 2);
      products = steps * s.warp_rows * rows.taps * s.runs;
      shared_cycles = steps * (4 * input_rows + 2 * rows.taps * s.runs);
      const double weights = static_cast<double>(d.chunk_weight_bytes()) / 16;
      fetched.add({weights, weights / 2, weights / 8}, s.keeps_weights ? 1 / tiles_of_block : 1);
      stored_sectors = output.sectors / d.chunks;
    }
  }
};

}  // namespace

double estimated_milliseconds(const Design& d, int multiprocessors) {
  constexpr double kCyclesOfMillisecond = 1.755e6, kStartOfKernels = 3300, kStartOfBlock = 800, kStartOfTurn = 500;
  const double tiles = std::ceil(static_cast<double>(d.tiles) / d.sizes.parts);
  const Turn turn(d, tiles);
  const double all_blocks = std::ceil(static_cast<double>(d.blocks()) * d.sizes.parts / multiprocessors);
  const double blocks = std::min<double>(all_blocks, d.sizes.resident_blocks), warps = blocks * d.threads() / 32;

  // The cycles of a multiprocessor, for a turn of each of its blocks. The first three mostly overlap.
  const double tensor = 6.8 * turn.products * std::ceil(warps / 4), shared = warps * turn.shared_cycles;
  const double memory =
      blocks * (1.2 * std::max(turn.fetched.sectors, turn.fetched.cache_lines) + 1.35 * turn.stored_sectors);
  const double addresses =
      (0.83 + 0.17 * blocks) * (0.085 * turn.fetched.vectors + 0.6 * (turn.fetched.columns + turn.stored_sectors));
  const double each =
      0.78 * std::max({tensor, shared, memory}) + 0.22 * (tensor + shared + memory) + addresses + kStartOfTurn;

  const double turns = tiles * (d.problem.is_weight_gradient ? 1 : d.chunks);
  const double merging = static_cast<double>(d.partial_bytes()) / 16 / multiprocessors;
  return (std::ceil(all_blocks / blocks) * (turns * each + 1.2 * memory + kStartOfBlock) + merging + kStartOfKernels) /
         kCyclesOfMillisecond;
}

}  // namespace cortado::cuda::narrow
