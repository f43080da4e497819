#include "backends/cuda/depthwise/planar_design.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "backends/cuda/depthwise/band_products.h"
#include "backends/cuda/depthwise/banded_layout.h"

namespace cortado::cuda::depthwise::planar {
namespace {

using Kind = ConvolutionOp::Kind;
using Axis = kernels::ConvolutionOperands::Axis;
using Lines = std::array<Line, 3>;  // planes, rows, columns
using banded::kStrips;
using kernels::divide_up;

constexpr const char* kPrelude =
#include "depthwise_planar_prelude.inc"
    ;
constexpr const char* kKernels =
#include "depthwise_planar.inc"
    ;

constexpr int kLargestFilter = 64, kLongestRow = 128, kLargestStride = 4, kLargestDilation = 64, kLargestPad = 1 << 16;
constexpr int kSegments[] = {1, 2, 3, 4, 6, 8, 12, 16, 32};
constexpr RunShape kRunShapes[] = {{1, 1, 8}, {1, 2, 4}, {2, 1, 4}, {2, 2, 2}};
constexpr int kMostProducts = 1600;  // in the unrolled loop, which must be quick to compile and to fetch
constexpr int kMostSharedBytes = 48 << 10;
constexpr int64_t kMostScratchBytes = int64_t{1} << 30;

// A data gradient is a convolution of dy with the filter turned round.
Line whole_line(const Axis& a, Kind kind) {
  const int lattices = a.kernel > 1 ? a.dilation : 1, s = a.stride;
  const Side x{a.x, 0, s * lattices, s}, y{a.y, 0, lattices, 1};
  Line line{lattices, 1, 0, divide_up(a.kernel, s), 0, s, a.kernel, x, y};
  line.input.origin = -a.pad;
  if (kind != Kind::kDataGradient) return line;
  // Counted from the padding's start, the phases of x meet the same taps as forward.
  line.output = line.input, line.input = y;
  line.first_tap = (line.taps - 1) * s, line.tap_step = -s;
  const int whole_steps = s == 1 ? a.pad : a.pad / s;
  line.output.origin += whole_steps * s;
  line.input.origin = whole_steps - (line.taps - 1) * lattices;
  return line;
}

Lines whole_lines(const kernels::ConvolutionOperands& c, const RunShape& run) {
  Lines lines;
  for (int axis = 0, own = c.rank - 3; axis < 3; ++axis, ++own) {
    lines[axis] = whole_line(own >= 0 ? c.axes[own] : Axis{}, c.kind);
    lines[axis].run = run[axis];
  }
  return lines;
}

bool suits(const RunShape& run, const kernels::ConvolutionOperands& c) {
  return (run[0] == 1 || c.rank == 3) && (run[1] == 1 || c.rank >= 2);
}

Line cut(Line line, int segments) {
  const auto reach = [](const Side& side) { return divide_up(std::max(side.size - side.origin, 1), side.step); };
  const int length = reach(line.output);
  line.length = segments == 1 ? length : divide_up(length, segments * line.run) * line.run;
  line.segments = divide_up(length, line.length);
  line.output.stored = line.length;
  Side& input = line.input;
  input.stored = line.length + line.taps - 1;
  if (line.segments > 1) return line;
  input.skipped = std::max(-input.origin, 0) / input.step / line.run * line.run;
  input.stored = std::max(std::min(input.stored, reach(input)) - input.skipped, 1);
  return line;
}

int phases_of(const Lines& lines) { return lines[0].phases() * lines[1].phases() * lines[2].phases(); }

// Of one channel of a bundle.
int64_t runs_of(const Lines& lines, Side Line::*side) {
  int64_t runs = 1;
  for (const Line& line : lines) runs *= int64_t{(line.*side).phases} * line.runs((line.*side).stored);
  return runs;
}

// Of one channel: its filter's words, or one part of their gradient.
int64_t filter_bytes_of(const Lines& lines, bool is_weight_gradient) {
  const auto& [planes, rows, columns] = lines;
  if (is_weight_gradient) return int64_t{4} * planes.run * planes.all_taps * rows.all_taps * columns.all_taps;
  return int64_t{4} * phases_of(lines) * planes.padded_taps() * rows.padded_taps() * banded::words_of(columns.taps);
}

struct Cutting {
  Lines lines;
  int channels, bundles, chunk;
  double bytes;  // that the copies move, and that could be moved while the launches start
};

std::optional<Cutting> assess(const Lines& lines, const kernels::ConvolutionOperands& c, int channels, int64_t room) {
  constexpr double kBytesOfLaunches = 8e6;
  int64_t strips = c.images;
  for (const Line& line : lines) strips *= line.lattices * line.segments;
  const int64_t bundles = (strips - 1) / kStrips + 1;
  const int64_t bundle_bytes = (runs_of(lines, &Line::input) + runs_of(lines, &Line::output)) * kRunBytes * channels;
  if (bundle_bytes > room || bundles > 1 << 24) return std::nullopt;
  const int64_t chunks = (bundles - 1) / (room / bundle_bytes) + 1;
  // Where a slice is a small part of a pixel, memory delivers it more slowly.
  const double slowness = channels < std::min(c.groups, 32) ? 1.3 : 1;
  const double bytes =
      slowness * static_cast<double>(bundles * bundle_bytes) + kBytesOfLaunches * (static_cast<double>(chunks) + 0.3);
  return Cutting{lines, channels, static_cast<int>(bundles), static_cast<int>((bundles - 1) / chunks + 1),
                 bytes * divide_up(c.groups, channels)};
}

std::optional<Cutting> choose_cutting(const Lines& whole, const kernels::ConvolutionOperands& c, int64_t room) {
  std::optional<Cutting> best;
  for (const int planes : kSegments) {
    for (const int rows : kSegments) {
      for (const int columns : kSegments) {
        const Lines lines = {cut(whole[0], planes), cut(whole[1], rows), cut(whole[2], columns)};
        for (const int slices : kSegments) {
          const auto cutting = assess(lines, c, std::min(divide_up(c.groups, 16 * slices) * 16, c.groups), room);
          if (cutting && (!best || cutting->bytes < best->bytes)) best = cutting;
        }
      }
    }
  }
  return best;
}

int runs_along(const Line& line) { return line.runs(line.length); }

int tiles_of(const Lines& lines, const BandSizes& sizes) {
  return runs_along(lines[0]) * divide_up(runs_along(lines[1]), sizes.strip_rows) *
         divide_up(runs_along(lines[2]), sizes.runs);
}

// Of a multiprocessor for one plane of the filter and one tile; nothing if it lacks the registers or the memory.
std::optional<double> cycles_of(const BandSizes& t, const Lines& lines, bool is_weight_gradient, int registers) {
  const int span = lines[2].span(), pairs = divide_up(span, 2), runs = t.strip_rows * t.runs;
  const int input_runs = t.runs + span - 1, rows_at_once = std::min(t.strip_rows, t.band_rows);
  const int held =
      is_weight_gradient ? 4 * pairs * t.band_rows + 2 * rows_at_once * t.runs : 4 * runs + rows_at_once * span;
  // Two rows of inputs are on their way while one is multiplied.
  if (held + 6 * input_runs > registers || runs * t.band_rows * pairs > kMostProducts) return std::nullopt;
  // Each warp sums the diagonals of its products in shared memory.
  const int shared_bytes = kPlanarWarps * (lines[1].run > 1 ? 2 : 1) * pairs * 16 * 8 * 4;
  if (is_weight_gradient && shared_bytes > kMostSharedBytes) return std::nullopt;
  const double loads =
      2 * (t.strip_rows + t.band_rows - 1) * input_runs + (is_weight_gradient ? 2 * runs : t.band_rows * span);
  const double products = 0.4 * runs * t.band_rows * (is_weight_gradient ? 2 * pairs : span);
  return (loads + products + 30) * divide_up(lines[1].span(), t.band_rows);
}

// For each bundle, or for each part of a weight gradient.
int64_t warps_of(const Cutting& cutting, const BandSizes& sizes, Kind kind) {
  const Lines& lines = cutting.lines;
  const int64_t phases = kind == Kind::kForward ? 1 : phases_of(lines);
  return cutting.channels * phases *
         (kind == Kind::kWeightGradient ? lines[0].span() * divide_up(lines[1].span(), sizes.band_rows)
                                        : tiles_of(lines, sizes));
}

struct Tiling {
  Cutting cutting;
  int64_t filter_room;
  int least_blocks;
  BandSizes sizes{};
  double cycles = 0;  // of a multiprocessor, for the products
};

// Fills in the sizes and their cycles, if any fit.
std::optional<Tiling> choose_sizes(Tiling t, const kernels::ConvolutionOperands& c, int multiprocessors) {
  const Lines& lines = t.cutting.lines;
  const bool is_weight_gradient = c.kind == Kind::kWeightGradient;
  const int span = lines[1].span();
  const double steps = 1.0 * phases_of(lines) * lines[0].span() * t.cutting.bundles * c.groups / multiprocessors;
  std::optional<Tiling> best;
  for (int rows = 1; rows <= std::min(runs_along(lines[1]), 16); ++rows) {
    for (int runs = 1; runs <= std::min(runs_along(lines[2]), 8); ++runs) {
      // Only a weight gradient may take the filter's rows in several bands.
      for (int band_rows = is_weight_gradient && lines[1].run == 1 ? 1 : span; band_rows <= span; ++band_rows) {
        t.sizes = {lines[1].taps, lines[2].taps, rows, runs, band_rows, {lines[0].run, lines[1].run, lines[2].run}};
        const std::optional<double> cycles =
            cycles_of(t.sizes, lines, is_weight_gradient, t.least_blocks == 1 ? 216 : 104);
        if (!cycles) continue;
        const int tiles = tiles_of(lines, t.sizes);
        const int64_t most_warps =
            warps_of(t.cutting, t.sizes, c.kind) * t.cutting.chunk * (is_weight_gradient ? tiles : 1);
        // The last warps of a launch leave the card partly idle.
        constexpr double kIdleWarps = 6;
        t.cycles = *cycles * tiles * steps * (1 + kIdleWarps * multiprocessors / static_cast<double>(most_warps));
        if (!best || t.cycles < best->cycles) best = t;
      }
    }
  }
  return best;
}

// The cycles of both the copies and the products.
double all_cycles(const Tiling& t, int multiprocessors) {
  constexpr double kCopiedBytesOfCycle = 8;
  return t.cycles + t.cutting.bytes / kCopiedBytesOfCycle / multiprocessors;
}

std::string text_of(const Line& l) {
  const auto side = [](const Side& s) {
    return fmt::format("{{{}, {}, {}, {}, {}, {}}}", s.size, s.origin, s.step, s.phases, s.skipped, s.stored);
  };
  return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}", l.lattices, l.segments, l.length, l.taps,
                     l.first_tap, l.tap_step, l.all_taps, side(l.input), side(l.output), l.run);
}

std::string text_of(const Lines& lines) {
  return fmt::format(
      "using cortado::cuda::depthwise::planar::Line;\n"
      "__device__ constexpr Line line(int axis) {{ return axis == 0 ? Line{} : axis == 1 ? Line{} : Line{}; }}\n",
      text_of(lines[0]), text_of(lines[1]), text_of(lines[2]));
}

// As Share in planar_copies.cuh numbers them.
int64_t copying_threads(int64_t runs, int channels) {
  const int vectors = channels / 8, together = std::min(vectors, 4);
  return runs * 32 * divide_up(vectors, together) * together;
}

// The fewest parts that finish in the least time. A warp's end takes about as long as a tile.
int fastest_parts(int tiles, int64_t warps, int resident_warps, int most_parts) {
  const auto time = [&](int parts) {
    return ((warps * parts - 1) / resident_warps + 1) * (divide_up(tiles, parts) + 1);
  };
  int best = 1;
  for (int parts = 2; parts <= std::min({most_parts, tiles, resident_warps}); ++parts) {
    if (time(parts) < time(best)) best = parts;
  }
  return best;
}

Design design_of(const Tiling& t, const kernels::ConvolutionOperands& c, int multiprocessors) {
  const bool is_weight_gradient = c.kind == Kind::kWeightGradient, is_turned = c.kind == Kind::kDataGradient;
  const auto& [lines, channels, bundles, chunk, bytes] = t.cutting;
  const RunShape& run = t.sizes.run;
  kernels::ConvolutionOperands slice = c;
  slice.groups = channels;
  const int64_t filter_bytes = filter_bytes_of(lines, is_weight_gradient) * channels;
  const int64_t input_runs = runs_of(lines, &Line::input), output_runs = runs_of(lines, &Line::output);
  const int tiles = tiles_of(lines, t.sizes);
  const int64_t warps = warps_of(t.cutting, t.sizes, c.kind);
  const int parts = fastest_parts(tiles * chunk, warps, t.least_blocks * kPlanarWarps * multiprocessors,
                                  is_weight_gradient ? static_cast<int>(t.filter_room / filter_bytes) : 1);
  return {.name = fmt::format("planar tiles of {}x{}x{}, in {} chunks", run[0], run[1] * t.sizes.strip_rows,
                              run[2] * t.sizes.runs, divide_up(bundles, chunk) * divide_up(c.groups, channels)),
          .text = t.sizes.text(slice) +
                  fmt::format("constexpr int kPitch = {}, kLeastBlocks = {};\n", c.groups, t.least_blocks) + kPrelude +
                  text_of(lines) + kKernels,
          .arguments = {.input = is_turned ? c.y : c.x,
                        .output = is_turned ? c.x : c.y,
                        .weights = c.w,
                        .all_taps = c.taps,
                        .parts = parts * run[0]},
          .channels = channels,
          .bundles = bundles,
          .chunk = chunk,
          .input_bytes = input_runs * kRunBytes * channels * chunk,
          .output_bytes = output_runs * kRunBytes * channels * chunk,
          .filter_bytes = filter_bytes * parts,
          .input_threads = copying_threads(input_runs, channels),
          .output_threads = copying_threads(output_runs, channels),
          .warps = warps * parts};
}

}  // namespace

bool is_covered(const kernels::ConvolutionOperands& c) {
  const auto is_covered_axis = [&](const Axis& axis) {
    return axis.kernel <= (&axis == &c.axes[c.rank - 1] ? kLongestRow : kLargestFilter) && axis.pad <= kLargestPad &&
           axis.stride <= std::min(kLargestStride, axis.kernel) &&
           axis.dilation <= (axis.stride > 1 ? 1 : kLargestDilation);
  };
  return suits_band_products(c) && std::all_of(c.axes, c.axes + c.rank, is_covered_axis);
}

bool is_worth_timing(const kernels::ConvolutionOperands& c) {
  // In one dimension they take over where the banded kernels end.
  return c.taps >= (c.rank == 1 ? 52 : 64) && 1.0 * c.images * c.y_places * c.y_channels * c.taps >= 1e8;
}

std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, int multiprocessors, int64_t scratch_bytes) {
  if (!is_covered(c)) return {};
  const bool is_weight_gradient = c.kind == Kind::kWeightGradient;
  scratch_bytes = std::min(scratch_bytes, kMostScratchBytes);
  std::vector<Tiling> tilings;
  for (const RunShape& run : kRunShapes) {
    if (!suits(run, c)) continue;
    const Lines whole = whole_lines(c, run);
    const int64_t filter_room =
        std::max(filter_bytes_of(whole, is_weight_gradient) * c.groups, is_weight_gradient ? scratch_bytes / 8 : 0);
    const std::optional<Cutting> cutting = choose_cutting(whole, c, scratch_bytes - filter_room);
    if (!cutting) continue;
    for (const int least_blocks : {2, 1}) {
      if (const auto tiling = choose_sizes({*cutting, filter_room, least_blocks}, c, multiprocessors))
        tilings.push_back(*tiling);
    }
  }
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) { return all_cycles(tiling, multiprocessors); });
  // The model errs most between the numbers of blocks, so each has its best. It also overrates boxes on large filters.
  std::vector<Design> designs;
  const auto add_best = [&](const auto& qualifies) {
    const auto best = std::ranges::find_if(tilings, qualifies);
    if (best == tilings.end()) return;
    Design design = design_of(*best, c, multiprocessors);
    if (std::ranges::count(designs, design.text, &Design::text) == 0) designs.push_back(std::move(design));
  };
  add_best([](const Tiling& t) { return t.least_blocks == 2; });
  add_best([](const Tiling& t) { return t.least_blocks == 1; });
  add_best([](const Tiling& t) { return t.sizes.run == kRunShapes[0]; });
  return designs;
}

}  // namespace cortado::cuda::depthwise::planar
