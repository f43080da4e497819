#include "backends/cuda/depthwise/design.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "backends/cuda/even_sizes.h"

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
constexpr size_t kMostDesigns = 2, kMostParts = 8;

// One axis of one launch, as a forward convolution.
struct Line {
  int inputs, outputs, taps, stride, dilation, pad;
  // Which of the whole axis's outputs and taps it has: from the first on, a step apart.
  int first_output = 0, output_step = 1, first_tap = 0, tap_step = 1;
  int all_outputs = outputs, all_taps = taps;

  int tiles(int size) const { return divide_up(outputs, size * dilation) * dilation; }
};
using Lines = std::array<Line, 3>;  // planes, rows, columns

// A data gradient is a convolution of dy with the filter turned round, for each lattice of x that any tap meets.
std::vector<Line> lines_of(const kernels::ConvolutionOperands::Axis& a, Kind kind) {
  const int dilation = a.kernel > 1 ? a.dilation : 1;
  if (kind != Kind::kDataGradient) return {{a.x, a.y, a.kernel, a.stride, dilation, a.pad}};
  const int pad = (a.kernel - 1) * dilation - a.pad, common = std::gcd(a.stride, dilation),
            tap_step = a.stride / common;
  std::vector<Line> lines;
  for (int first = 0; first < std::min(a.stride, a.x); ++first) {
    for (int tap = 0; tap < std::min(tap_step, a.kernel); ++tap) {
      const int before = pad - first - tap * dilation;
      if (before % a.stride != 0) continue;
      lines.push_back({a.y, divide_up(a.x - first, a.stride), divide_up(a.kernel - tap, tap_step), 1, dilation / common,
                       before / a.stride, first, a.stride, tap, tap_step, a.x, a.kernel});
    }
  }
  return lines;
}

bool is_covered(const kernels::ConvolutionOperands& c) {
  const auto is_covered_axis = [](const kernels::ConvolutionOperands::Axis& axis) {
    return axis.kernel <= kLargestFilter && axis.stride <= kLargestStride && axis.dilation <= kLargestDilation;
  };
  return c.rank <= 3 && c.groups == c.x_channels && c.groups == c.y_channels && c.images > 0 && c.bias == nullptr &&
         !c.relu && (c.result_type == c.dtype || c.kind == Kind::kWeightGradient) &&
         std::all_of(c.axes, c.axes + c.rank, is_covered_axis);
}

// One axis of a tile. Its inputs before `first`, and from `end` on, are padding wherever it lies.
struct Extent {
  int outputs, first, end;
  int products = 0;  // with one band of the filter

  Extent(const Line& line, int size, int band, Fit fit)
      : outputs(size), first(0), end((size - 1) * line.stride + band) {
    if (fit == Fit::kExact && band == line.taps) {
      const int last_corner = (line.tiles(size) - line.dilation) * size + line.dilation - 1;
      end = std::min(end, divide_up(std::max(line.inputs + line.pad, 0), line.dilation));
      first = std::min(end, divide_up(std::max(line.pad - last_corner * line.stride, 0), line.dilation));
    }
    for (int i = 0; i < size; ++i) {
      products += std::max(std::min(i * line.stride + band, end) - std::max(i * line.stride, first), 0);
    }
  }
  int inputs() const { return end - first; }
};

struct Tiling {
  int lanes, band_rows;
  Extent rows, columns;
  double cost;
};

std::vector<int> tile_sizes(const Line& line, Fit fit) {
  if (fit == Fit::kExact) return even_sizes(divide_up(line.outputs, line.dilation), kMostNumbers / 2);
  return {1, 2, 4, 7, 8, 14, 16, 28};
}

std::optional<Tiling> choose_tiling(const kernels::ConvolutionOperands& c, const Lines& lines, int lanes,
                                    bool is_banded, Fit fit, int multiprocessors) {
  const auto& [planes, rows, columns] = lines;
  const int band_rows = is_banded ? 1 : rows.taps, band = band_rows * columns.taps,
            bands = planes.taps * rows.taps / band_rows;
  std::optional<Tiling> best;
  for (const int height : tile_sizes(rows, fit)) {
    for (const int width : tile_sizes(columns, fit)) {
      const Extent down(rows, height, band_rows, fit), across(columns, width, columns.taps, fit);
      const int tile = height * width, products = down.products * across.products * lanes;
      if (std::max(tile, band) * lanes > kMostNumbers || products > kMostProducts ||
          (tile + band + across.inputs()) * lanes > 2 * kMostNumbers + 16 || (is_banded && height > 1)) {
        continue;
      }
      const int inputs = down.inputs() * across.inputs();
      const int each_band = products + inputs * (3 + lanes) + 30, outputs = tile * (3 + lanes) + 100;
      const bool sums_bands_apart = c.kind == Kind::kWeightGradient;
      const double work = sums_bands_apart ? each_band + outputs : 1.0 * bands * (each_band + band) + outputs;
      const double threads = 1.0 * c.images * planes.outputs * rows.tiles(height) * columns.tiles(width) *
                             c.x_channels / lanes * (sums_bands_apart ? bands : 1);
      const double cost = work * std::max(threads, 3.0 * kThreads * multiprocessors);
      if (!best || cost < best->cost) best = {lanes, band_rows, down, across, cost};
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
    axis = {line.inputs, line.outputs, line.pad, tiles, input_offset, output_offset * line.output_step};
    a.tiles *= tiles;
    a.first_weight += line.first_tap * weight_offset;
    first_output += line.first_output * output_offset;
    input_offset *= line.inputs;
    output_offset *= line.all_outputs;
    return std::exchange(weight_offset, weight_offset * line.all_taps) * line.tap_step;
  };
  const int column_weight_offset = lay_out(a.columns, columns, columns.tiles(tiling.columns.outputs));
  const int row_weight_offset = lay_out(a.rows, rows, rows.tiles(tiling.rows.outputs));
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
                                                   {"kTileRows", tiling.rows.outputs},
                                                   {"kFirstRow", tiling.rows.first},
                                                   {"kEndRow", tiling.rows.end},
                                                   {"kTileColumns", tiling.columns.outputs},
                                                   {"kFirstColumn", tiling.columns.first},
                                                   {"kEndColumn", tiling.columns.end}};
  for (const auto& [name, value] : constants) text += fmt::format("constexpr int {} = {};\n", name, value);
  return {text + kKernels, a, groups, slice, planes.taps * rows.taps / tiling.band_rows};
}

std::optional<Design> design_with(const kernels::ConvolutionOperands& c, int lanes, bool is_banded, Fit fit,
                                  int multiprocessors) {
  const auto is_aligned = [&](const void* address) {
    return reinterpret_cast<uintptr_t>(address) % (lanes * size_of(c.dtype)) == 0;
  };
  if (c.x_channels % lanes != 0 || !is_aligned(c.x) || !is_aligned(c.y)) return std::nullopt;
  const auto lines_from_end = [&](int i) {
    return lines_of(i <= c.rank ? c.axes[c.rank - i] : kernels::ConvolutionOperands::Axis{}, c.kind);
  };
  const std::vector<Line> deep = lines_from_end(3), down = lines_from_end(2), across = lines_from_end(1);
  const size_t parts = deep.size() * down.size() * across.size();
  if (parts == 0 || parts > kMostParts) return std::nullopt;
  Design design;
  int64_t places = 0, all_places = int64_t{deep[0].all_outputs} * down[0].all_outputs * across[0].all_outputs;
  for (const Line& planes : deep) {
    for (const Line& rows : down) {
      for (const Line& columns : across) {
        places += int64_t{planes.outputs} * rows.outputs * columns.outputs;
        const std::optional<Tiling> tiling =
            choose_tiling(c, {planes, rows, columns}, lanes, is_banded, fit, multiprocessors);
        if (!tiling) return std::nullopt;
        design.name = fmt::format("{}depthwise tiles of {}x{}x{}", fit == Fit::kExact ? "fitted " : "",
                                  tiling->rows.outputs, tiling->columns.outputs, lanes);
        design.parts.push_back(part_for(c, {planes, rows, columns}, *tiling));
        design.cost += tiling->cost;
      }
    }
  }
  design.leaves_gaps = places < all_places;
  return design;
}

}  // namespace

std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, int multiprocessors, Fit fit) {
  std::vector<Design> designs;
  if (!is_covered(c)) return designs;
  for (const bool is_banded : {false, true}) {
    if (is_banded && (c.rank == 1 || c.axes[c.rank - 2].kernel == 1)) break;
    for (const int lanes : {4, 2, 1}) {
      if (auto design = design_with(c, lanes, is_banded, fit, multiprocessors)) designs.push_back(*std::move(design));
    }
  }
  std::ranges::stable_sort(designs, {}, &Design::cost);
  designs.resize(std::min(designs.size(), kMostDesigns));
  return designs;
}

}  // namespace cortado::cuda::depthwise
