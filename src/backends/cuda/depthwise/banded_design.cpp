#include "backends/cuda/depthwise/banded_design.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "backends/cuda/depthwise/band_products.h"
#include "backends/cuda/depthwise/banded_layout.h"

namespace cortado::cuda::depthwise::banded {
namespace {

using Kind = ConvolutionOp::Kind;
using kernels::divide_up;

constexpr const char* kKernels =
#include "depthwise_banded.inc"
    ;

constexpr int kLargestFilter = 51, kLargestDilation = 64;
constexpr int kMostRegisters = 102;  // of 128, for the operands and sums alone
constexpr size_t kMostDesigns = 2;

// One axis, as a forward convolution. A data gradient is one of dy with the filter turned round.
struct Line {
  int inputs, outputs, taps, pad, dilation;

  Line(const kernels::ConvolutionOperands& c, int from_end) {
    const auto a = from_end <= c.rank ? c.axes[c.rank - from_end] : kernels::ConvolutionOperands::Axis{};
    const bool is_turned = c.kind == Kind::kDataGradient;
    inputs = is_turned ? a.y : a.x, outputs = is_turned ? a.x : a.y, taps = a.kernel;
    dilation = taps > 1 ? a.dilation : 1;
    pad = is_turned ? (taps - 1) * dilation - a.pad : a.pad;
  }
  std::string text(const char* name) const {
    return fmt::format(
        "struct {} {{ static constexpr int kInputs = {}, kOutputs = {}, kTaps = {}, kPad = {}, kDilation = {}; }};\n",
        name, inputs, outputs, taps, pad, dilation);
  }
};

// The tall image of banded_tiles.cuh.
struct Sheets {
  Line depth, rows, columns;
  int64_t count;
  int period, width;

  explicit Sheets(const kernels::ConvolutionOperands& c)
      : depth(c, 3),
        rows(c, 2),
        columns(c, 1),
        count(int64_t{c.images} * depth.outputs * rows.dilation * columns.dilation),
        width(divide_up(columns.outputs, columns.dilation)) {
    // The zeros below one sheet are also those above the next.
    const int above = rows.pad / rows.dilation, outputs = divide_up(rows.outputs, rows.dilation);
    period = std::max({divide_up(rows.inputs, rows.dilation) + above, outputs + rows.taps - 1 - above, outputs});
  }
};

bool is_covered(const kernels::ConvolutionOperands& c) {
  const auto is_covered_axis = [](const kernels::ConvolutionOperands::Axis& axis) {
    return axis.stride == 1 && axis.kernel <= kLargestFilter && axis.dilation <= kLargestDilation &&
           axis.pad % axis.dilation == 0;
  };
  return suits_band_products(c) && std::all_of(c.axes, c.axes + c.rank, is_covered_axis);
}

struct Tiling {
  int strip_rows, runs, band_rows;
  int tiles = 0, bands = 1, shared_bytes = 0;
  double cycles = 0;
};

// Fills in the rest of a tiling, unless a thread lacks the registers for it.
std::optional<Tiling> assess(Tiling t, const kernels::ConvolutionOperands& c, const Sheets& s, int multiprocessors) {
  const bool is_weight_gradient = c.kind == Kind::kWeightGradient;
  const int span = span_of(s.columns.taps), pairs = divide_up(span, 2), tile_runs = t.strip_rows * t.runs;
  const Planes output{t.strip_rows, kStrips * t.strip_rows, t.runs};
  const Planes input{t.strip_rows, output.rows + t.band_rows - 1, t.runs + span - 1};
  const int registers =
      2 * input.row_runs + 4 * kPiecePixels * input.pieces_of_thread() +
      (is_weight_gradient ? 4 * kPiecePixels * output.pieces_of_thread() + 2 * tile_runs + 4 * pairs * t.band_rows
                          : 4 * tile_runs + t.strip_rows * span);
  const int64_t tiles = ((s.count * s.period - 1) / output.rows + 1) * divide_up(s.width, 8 * t.runs);
  // The kernels count rows in 32 bits, and fetch up to twice as many tiles as there are.
  if (registers > kMostRegisters || tiles * output.rows > int64_t{1} << 29) return std::nullopt;
  t.tiles = static_cast<int>(tiles);
  const int plane_bytes = 16 * (input.runs() + output.runs());
  if (is_weight_gradient) {
    t.bands = s.depth.taps * divide_up(s.rows.taps, t.band_rows);
    t.shared_bytes = std::max(plane_bytes, 4 * kSlice * pairs * 16 * 8);
  } else {
    t.shared_bytes = plane_bytes + 4 * kSlice * s.depth.taps * s.rows.taps * words_of(s.columns.taps);
  }

  // A multiprocessor moves a pixel of the slice to or from the tensor in a cycle, and a square within shared memory.
  const auto moving = [&](const Planes& planes, int columns) {
    return planes.rows * (std::min(columns, s.width) + 2 * planes.row_runs);
  };
  const int squares =
      2 * (t.strip_rows + t.band_rows - 1) * input.row_runs + (is_weight_gradient ? 2 * tile_runs : t.band_rows * span);
  const double products = 0.75 * t.band_rows * tile_runs * (is_weight_gradient ? 2 * pairs : span);
  constexpr double kWaiting = 500;
  const double step = moving(input, 8 * t.runs + s.columns.taps - 1) + kWaiting +
                      kSlice * (std::max<double>(squares, products) + 0.25 * std::min<double>(squares, products));
  const double each = (is_weight_gradient ? 1 : s.depth.taps) * step + moving(output, 8 * t.runs);
  t.cycles = each * (1.0 * t.tiles * t.bands * divide_up(c.groups, kSlice) / multiprocessors + 1);
  return t;
}

Design design_of(const kernels::ConvolutionOperands& c, const Sheets& s, const Tiling& t) {
  const bool is_turned = c.kind == Kind::kDataGradient;
  const std::string text =
      BandSizes{s.rows.taps, s.columns.taps, t.strip_rows, t.runs, t.band_rows}.text(c) +
      fmt::format("constexpr bool kIsTurned = {};\nconstexpr int kPeriod = {};\n", is_turned, s.period);
  return {.name = fmt::format("banded tiles of {}x{}", kStrips * t.strip_rows, 8 * t.runs),
          .text = text + s.depth.text("Depth") + s.rows.text("Rows") + s.columns.text("Columns") + kKernels,
          .arguments = {.input = is_turned ? c.y : c.x,
                        .output = is_turned ? c.x : c.y,
                        .weights = c.w,
                        .all_taps = c.taps,
                        .tiles = t.tiles},
          .slices = divide_up(c.groups, kSlice),
          .bands = t.bands,
          .shared_bytes = t.shared_bytes};
}

}  // namespace

bool is_worth_timing(const kernels::ConvolutionOperands& c) {
  return c.taps >= 25 && 1.0 * c.images * c.y_places * c.y_channels * c.taps >= 5e7;
}

std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, int multiprocessors, int most_shared_bytes) {
  if (!is_covered(c)) return {};
  const Sheets sheets(c);
  const int taps = sheets.rows.taps;
  std::vector<Tiling> tilings;
  for (int strip_rows = 1; strip_rows <= 8; ++strip_rows) {
    for (int runs = 1; runs <= 8; ++runs) {
      // Only a weight gradient may take the filter's rows in several bands, and takes as few as it can.
      for (int bands = 1; bands <= (c.kind == Kind::kWeightGradient ? taps : 1); ++bands) {
        const auto tiling = assess({strip_rows, runs, divide_up(taps, bands)}, c, sheets, multiprocessors);
        if (!tiling || tiling->shared_bytes > most_shared_bytes) continue;
        tilings.push_back(*tiling);
        break;
      }
    }
  }
  std::ranges::stable_sort(tilings, {}, &Tiling::cycles);
  tilings.resize(std::min(tilings.size(), kMostDesigns));
  std::vector<Design> designs;
  designs.reserve(tilings.size());
  for (const Tiling& tiling : tilings) designs.push_back(design_of(c, sheets, tiling));
  return designs;
}

}  // namespace cortado::cuda::depthwise::banded
