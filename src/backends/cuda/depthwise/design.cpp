#include "backends/cuda/depthwise/design.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace cortado::cuda::depthwise {
namespace {

using Kind = ConvolutionOp::Kind;
using kernels::divide_up;

constexpr const char* kKernels =
#include "depthwise.inc"
    ;

constexpr int kLargestFilter = 64, kLargestStride = 32, kLargestDilation = 1 << 10;
constexpr int kMostNumbers = 64;     // of a thread's tile, and of its band of the filter
constexpr int kMostProducts = 2800;  // in the unrolled loop, which must be quick to compile and to fetch
constexpr int kTileSizes[] = {1, 2, 4, 7, 8, 14, 16, 28};
constexpr size_t kMostDesigns = 2;

// One axis of one launch, as a forward convolution.
struct Line {
  int inputs, outputs, taps, stride, dilation, pad;
  // Which of the whole axis's outputs and taps it has: from these on, `step` apart.
  int first_output = 0, first_tap = 0, step = 1;
  int all_outputs = outputs, all_taps = taps;

  int tiles(int size) const { return divide_up(outputs, size * dilation) * dilation; }
};
using Lines = std::array<Line, 3>;  // planes, rows, columns

// A data gradient is a convolution of dy with the filter turned round.
std::vector<Line> lines_of(const kernels::ConvolutionOperands::Axis& a, Kind kind) {
  const int dilation = a.kernel > 1 ? a.dilation : 1;
  if (kind != Kind::kDataGradient) return {{a.x, a.y, a.kernel, a.stride, dilation, a.pad}};
  const int pad = (a.kernel - 1) * dilation - a.pad;
  std::vector<Line> lines;
  for (int first = 0; first < std::min(a.stride, a.x); ++first) {
    const int first_tap = ((pad - first) % a.stride + a.stride) % a.stride;
    lines.push_back({a.y, divide_up(a.x - first, a.stride), divide_up(a.kernel - first_tap, a.stride), 1, dilation,
                     (pad - first - first_tap) / a.stride, first, first_tap, a.stride, a.x, a.kernel});
  }
  return lines;
}

bool is_covered(const kernels::ConvolutionOperands& c) {
  const auto is_covered_axis = [&](const kernels::ConvolutionOperands::Axis& axis) {
    const bool has_lattices = c.kind == Kind::kDataGradient && axis.stride > 1;
    return axis.kernel <= kLargestFilter && axis.stride <= std::min(has_lattices ? 2 : kLargestStride, axis.kernel) &&
           axis.dilation <= (has_lattices ? 1 : kLargestDilation);
  };
  return c.rank <= 3 && c.groups == c.x_channels && c.groups == c.y_channels && c.images > 0 && c.bias == nullptr &&
         !c.relu && (c.result_type == c.dtype || c.kind == Kind::kWeightGradient) &&
         std::all_of(c.axes, c.axes + c.rank, is_covered_axis);
}

struct Tiling {
  int lanes, band_rows, rows, columns;
  double cost;
};

std::optional<Tiling> choose_tiling(const kernels::ConvolutionOperands& c, const Lines& lines, int lanes,
                                    bool is_banded, int multiprocessors) {
  const auto& [planes, rows, columns] = lines;
  const int band_rows = is_banded ? 1 : rows.taps, band = band_rows * columns.taps,
            bands = planes.taps * rows.taps / band_rows;
  std::optional<Tiling> best;
  for (const int height : kTileSizes) {
    for (const int width : kTileSizes) {
      const int tile = height * width, row_inputs = (width - 1) * columns.stride + columns.taps;
      if (std::max(tile, band) * lanes > kMostNumbers || tile * band * lanes > kMostProducts ||
          (tile + band + row_inputs) * lanes > 2 * kMostNumbers + 16 || (is_banded && height > 1)) {
        continue;
      }
      const int inputs = ((height - 1) * rows.stride + band_rows) * row_inputs;
      const int each_band = tile * band * lanes + inputs * (3 + lanes) + 30, outputs = tile * (3 + lanes) + 100;
      const bool sums_bands_apart = c.kind == Kind::kWeightGradient;
      const double work = sums_bands_apart ? each_band + outputs : 1.0 * bands * (each_band + band) + outputs;
      const double threads = 1.0 * c.images * planes.outputs * rows.tiles(height) * columns.tiles(width) *
                             c.x_channels / lanes * (sums_bands_apart ? bands : 1);
      const double cost = work * std::max(threads, 3.0 * kThreads * multiprocessors);
      if (!best || cost < best->cost) best = {lanes, band_rows, height, width, cost};
    }
  }
  return best;
}

Part part_for(const kernels::ConvolutionOperands& c, const Lines& lines, const Tiling& tiling) {
  const auto& [planes, rows, columns] = lines;
  const bool is_turned = c.kind == Kind::kDataGradient;
  Arguments a = {.input = is_turned ? c.y : c.x,
                 .weights = c.w,
                 .plane_stride = planes.stride,
                 .plane_dilation = planes.dilation,
                 .plane_taps = planes.taps,
                 .all_taps = c.taps,
                 .tiles = c.images,
                 .is_turned = is_turned};
  int input_offset = c.x_channels, output_offset = c.x_channels, weight_offset = c.x_channels, first_output = 0;
  // Returns the offset from one tap to the next.
  const auto lay_out = [&](Axis& axis, const Line& line, int tiles) {
    axis = {line.inputs, line.outputs, line.pad, tiles, input_offset, output_offset * line.step};
    a.tiles *= tiles;
    a.first_weight += line.first_tap * weight_offset;
    first_output += line.first_output * output_offset;
    input_offset *= line.inputs;
    output_offset *= line.all_outputs;
    return std::exchange(weight_offset, weight_offset * line.all_taps) * line.step;
  };
  const int column_weight_offset = lay_out(a.columns, columns, columns.tiles(tiling.columns));
  const int row_weight_offset = lay_out(a.rows, rows, rows.tiles(tiling.rows));
  a.plane_weight_offset = lay_out(a.planes, planes, planes.outputs);
  a.input_image_offset = input_offset;
  a.output_image_offset = output_offset;
  a.output = static_cast<std::byte*>(is_turned ? c.x : c.y) + first_output * size_of(c.dtype);

  const int groups = c.x_channels / tiling.lanes, slice = divide_up(groups, divide_up(groups, 32));
  std::string text = fmt::format("typedef {} Element;\ntypedef {} Result;\n#define IS_WEIGHT_GRADIENT {}\n",
                                 name_of(c.dtype), name_of(c.result_type), c.kind == Kind::kWeightGradient ? 1 : 0);
  const std::pair<const char*, int> constants[] = {{"kChannels", c.x_channels},
                                                   {"kLanes", tiling.lanes},
                                                   {"kSlice", slice},
                                                   {"kHasPlanes", planes.taps > 1},
                                                   {"kRows", rows.taps},
                                                   {"kColumns", columns.taps},
                                                   {"kRowStride", rows.stride},
                                                   {"kColumnStride", columns.stride},
                                                   {"kRowDilation", rows.dilation},
                                                   {"kColumnDilation", columns.dilation},
                                                   {"kRowWeightOffset", row_weight_offset},
                                                   {"kColumnWeightOffset", column_weight_offset},
                                                   {"kOutputColumnOffset", a.columns.output_offset},
                                                   {"kBandRows", tiling.band_rows},
                                                   {"kTileRows", tiling.rows},
                                                   {"kTileColumns", tiling.columns}};
  for (const auto& [name, value] : constants) text += fmt::format("constexpr int {} = {};\n", name, value);
  return {text + kKernels, a, groups, slice, planes.taps * rows.taps / tiling.band_rows};
}

std::optional<Design> design_with(const kernels::ConvolutionOperands& c, int lanes, bool is_banded,
                                  int multiprocessors) {
  const auto is_aligned = [&](const void* address) {
    return reinterpret_cast<uintptr_t>(address) % (lanes * size_of(c.dtype)) == 0;
  };
  if (c.x_channels % lanes != 0 || !is_aligned(c.x) || !is_aligned(c.y)) return std::nullopt;
  const auto lines_from_end = [&](int i) {
    return lines_of(i <= c.rank ? c.axes[c.rank - i] : kernels::ConvolutionOperands::Axis{}, c.kind);
  };
  Design design;
  for (const Line& planes : lines_from_end(3)) {
    for (const Line& rows : lines_from_end(2)) {
      for (const Line& columns : lines_from_end(1)) {
        const std::optional<Tiling> tiling =
            choose_tiling(c, {planes, rows, columns}, lanes, is_banded, multiprocessors);
        if (!tiling) return std::nullopt;
        design.name = fmt::format("depthwise tiles of {}x{}x{}", tiling->rows, tiling->columns, lanes);
        design.parts.push_back(part_for(c, {planes, rows, columns}, *tiling));
        design.cost += tiling->cost;
      }
    }
  }
  return design;
}

}  // namespace

std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, int multiprocessors) {
  std::vector<Design> designs;
  if (!is_covered(c)) return designs;
  for (const bool is_banded : {false, true}) {
    if (is_banded && (c.rank == 1 || c.axes[c.rank - 2].kernel == 1)) break;
    for (const int lanes : {4, 2, 1}) {
      if (auto design = design_with(c, lanes, is_banded, multiprocessors)) designs.push_back(*std::move(design));
    }
  }
  std::ranges::stable_sort(designs, {}, &Design::cost);
  designs.resize(std::min(designs.size(), kMostDesigns));
  return designs;
}

}  // namespace cortado::cuda::depthwise
