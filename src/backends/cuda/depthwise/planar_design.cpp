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
constexpr int kMostProducts = 1600;  // in the unrolled loop, which must be quick to compile and to fetch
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

// Lengths are multiples of `unit`, where the cuts need that.
Line cut(Line line, int segments, int unit) {
  const auto reach = [](const Side& side) { return divide_up(std::max(side.size - side.origin, 1), side.step); };
  const int length = reach(line.output);
  line.length = segments == 1 ? length : divide_up(length, segments * unit) * unit;
  line.segments = divide_up(length, line.length);
  line.output.stored = line.length;
  Side& input = line.input;
  input.stored = line.length + line.taps - 1;
  if (line.segments > 1) return line;
  input.skipped = std::max(-input.origin, 0) / input.step / unit * unit;
  input.stored = std::max(std::min(input.stored, reach(input)) - input.skipped, 1);
  return line;
}

int phases_of(const Lines& lines) { return lines[0].phases() * lines[1].phases() * lines[2].phases(); }

// Of one channel of a bundle.
int64_t runs_of(const Lines& lines, Side Line::*side) {
  const Side &planes = lines[0].*side, &rows = lines[1].*side, &columns = lines[2].*side;
  return int64_t{planes.phases} * rows.phases * columns.phases * planes.stored * rows.stored *
         divide_up(columns.stored, 8);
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

std::optional<Cutting> choose_cutting(const kernels::ConvolutionOperands& c, int64_t room) {
  const auto whole = [&](int from_end) {
    return whole_line(from_end <= c.rank ? c.axes[c.rank - from_end] : Axis{}, c.kind);
  };
  std::optional<Cutting> best;
  for (const int planes : kSegments) {
    for (const int rows : kSegments) {
      for (const int columns : kSegments) {
        const Lines lines = {cut(whole(3), planes, 1), cut(whole(2), rows, 1), cut(whole(1), columns, 8)};
        for (const int slices : kSegments) {
          const auto cutting = assess(lines, c, std::min(divide_up(c.groups, 16 * slices) * 16, c.groups), room);
          if (cutting && (!best || cutting->bytes < best->bytes)) best = cutting;
        }
      }
    }
  }
  return best;
}

int tiles_of(const Lines& lines, const BandSizes& sizes) {
  return lines[0].length * divide_up(lines[1].length, sizes.strip_rows) * divide_up(lines[2].length, 8 * sizes.runs);
}

// Of a multiprocessor for one plane of one bundle; nothing if a thread lacks the registers.
std::optional<double> cycles_of(const BandSizes& t, const Lines& lines, bool is_weight_gradient, int registers) {
  const int span = banded::span_of(t.column_taps), pairs = divide_up(span, 2), runs = t.strip_rows * t.runs;
  const int input_runs = t.runs + span - 1, rows_at_once = std::min(t.strip_rows, t.band_rows);
  const int held =
      is_weight_gradient ? 4 * pairs * t.band_rows + 2 * rows_at_once * t.runs : 4 * runs + rows_at_once * span;
  // Two rows of inputs are on their way while one is multiplied.
  if (held + 6 * input_runs > registers || runs * t.band_rows * pairs > kMostProducts) return std::nullopt;
  const double loads =
      2 * (t.strip_rows + t.band_rows - 1) * input_runs + (is_weight_gradient ? 2 * runs : t.band_rows * span);
  const double products = 0.4 * runs * t.band_rows * (is_weight_gradient ? 2 * pairs : span);
  return (loads + products + 30) * divide_up(t.row_taps, t.band_rows) * tiles_of(lines, t);
}

std::optional<BandSizes> choose_sizes(const Lines& lines, bool is_weight_gradient, int registers) {
  const int taps = lines[1].taps;
  std::optional<std::pair<double, BandSizes>> best;
  for (int rows = 1; rows <= std::min(lines[1].length, 16); ++rows) {
    for (int runs = 1; runs <= std::min(divide_up(lines[2].length, 8), 8); ++runs) {
      // Only a weight gradient may take the filter's rows in several bands.
      for (int band_rows = is_weight_gradient ? 1 : taps; band_rows <= taps; ++band_rows) {
        const BandSizes sizes{taps, lines[2].taps, rows, runs, band_rows};
        const std::optional<double> cycles = cycles_of(sizes, lines, is_weight_gradient, registers);
        if (cycles && (!best || *cycles < best->first)) best = {*cycles, sizes};
      }
    }
  }
  return best ? std::optional(best->second) : std::nullopt;
}

std::string text_of(const Line& l) {
  const auto side = [](const Side& s) {
    return fmt::format("{{{}, {}, {}, {}, {}, {}}}", s.size, s.origin, s.step, s.phases, s.skipped, s.stored);
  };
  return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}}}", l.lattices, l.segments, l.length, l.taps, l.first_tap,
                     l.tap_step, l.all_taps, side(l.input), side(l.output));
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
  return c.taps >= 64 && 1.0 * c.images * c.y_places * c.y_channels * c.taps >= 1e8;
}

std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, int multiprocessors, int64_t scratch_bytes) {
  if (!is_covered(c)) return {};
  const bool is_weight_gradient = c.kind == Kind::kWeightGradient, is_turned = c.kind == Kind::kDataGradient;
  scratch_bytes = std::min(scratch_bytes, kMostScratchBytes);
  int64_t filter_bytes = 4;  // of a channel
  for (int i = 0; i < c.rank; ++i) {
    const Line line = whole_line(c.axes[i], c.kind);
    filter_bytes *=
        is_weight_gradient ? line.all_taps : line.phases() * (i + 1 < c.rank ? line.taps : banded::words_of(line.taps));
  }
  const int64_t filter_room = std::max(filter_bytes * c.groups, is_weight_gradient ? scratch_bytes / 8 : 0);
  const std::optional<Cutting> cutting = choose_cutting(c, scratch_bytes - filter_room);
  if (!cutting) return {};
  kernels::ConvolutionOperands slice = c;
  const int channels = slice.groups = cutting->channels;
  const int64_t most_parts = is_weight_gradient ? filter_room / (filter_bytes * channels) : 1;
  const Lines& lines = cutting->lines;
  const int64_t input_runs = runs_of(lines, &Line::input), output_runs = runs_of(lines, &Line::output);

  std::vector<Design> designs;
  for (const int least_blocks : {2, 1}) {
    const std::optional<BandSizes> sizes = choose_sizes(lines, is_weight_gradient, least_blocks == 1 ? 216 : 104);
    if (!sizes) continue;
    const int tiles = tiles_of(lines, *sizes);
    const int64_t warps = int64_t{channels} * (is_weight_gradient ? phases_of(lines) * lines[0].taps *
                                                                        divide_up(sizes->row_taps, sizes->band_rows)
                                               : is_turned ? int64_t{phases_of(lines)} * tiles
                                                           : tiles);
    const int parts = fastest_parts(tiles * cutting->chunk, warps, least_blocks * kPlanarWarps * multiprocessors,
                                    static_cast<int>(most_parts));
    designs.push_back({.name = fmt::format("planar tiles of {}x{}, in {} chunks", sizes->strip_rows, 8 * sizes->runs,
                                           divide_up(cutting->bundles, cutting->chunk) * divide_up(c.groups, channels)),
                       .text = sizes->text(slice) +
                               fmt::format("constexpr int kPitch = {}, kLeastBlocks = {};\n", c.groups, least_blocks) +
                               kPrelude + text_of(lines) + kKernels,
                       .arguments = {.input = is_turned ? c.y : c.x,
                                     .output = is_turned ? c.x : c.y,
                                     .weights = c.w,
                                     .all_taps = c.taps,
                                     .parts = parts},
                       .channels = channels,
                       .bundles = cutting->bundles,
                       .chunk = cutting->chunk,
                       .input_bytes = input_runs * kRunBytes * channels * cutting->chunk,
                       .output_bytes = output_runs * kRunBytes * channels * cutting->chunk,
                       .filter_bytes = filter_bytes * channels * parts,
                       .input_threads = copying_threads(input_runs, channels),
                       .output_threads = copying_threads(output_runs, channels),
                       .warps = warps * parts});
  }
  return designs;
}

}  // namespace cortado::cuda::depthwise::planar
