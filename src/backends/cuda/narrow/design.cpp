#include "backends/cuda/narrow/design.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cuda/warp_products.h"
#include "ir/narrow_groups.h"

namespace cortado::cuda::narrow {
namespace {

using Kind = ConvolutionOp::Kind;
using Axis = kernels::ConvolutionOperands::Axis;
using kernels::divide_up;

constexpr const char* kPrelude =
#include "narrow_prelude.inc"
    ;
constexpr const char* kConvolution =
#include "narrow_convolution.inc"
    ;
constexpr const char* kWeightGradient =
#include "narrow_weight_gradient.inc"
    ;

constexpr int kLargestFilter = 128, kLargestStride = 4, kLargestPad = 1 << 16;
constexpr int kBankVectors = 8;  // as many neighbours lie in different banks of shared memory

Line line_of(const Axis& a, Kind kind) {
  const int lattices = a.kernel > 1 ? a.dilation : 1;
  if (kind != Kind::kDataGradient) return {lattices, a.stride, 1, a.kernel, a.kernel, 0, {a.x, -a.pad}, {a.y, 0}};
  // Counted from the padding's start, a phase of x meets the taps that leave the same remainder.
  const int taps = divide_up(a.kernel, a.stride);
  return {lattices,
          1,
          a.stride,
          taps,
          a.kernel,
          0,
          {a.y, a.pad / a.stride - (taps - 1) * lattices},
          {a.x, -(a.pad % a.stride)}};
}

// The most that a band reaches from the start of its first vector.
int reach_of(const Channels& channels, int joined, int vector) {
  const int band = joined * channels.group;
  return band >= channels.all ? channels.all : band + vector - std::gcd(band, vector);
}

// The next pitch with which `steps` of it lead `banks` further, if there is one.
int padded(int pitch, int banks, int steps = 1) {
  for (int more = pitch; more < pitch + kBankVectors; ++more) {
    if ((more * steps - banks) % kBankVectors == 0) return more;
  }
  return pitch;
}

std::string text_of(const Line& l) {
  const auto side = [](const Side& s) {
    return fmt::format("{{{}, {}, {}, {}}}", s.size, s.origin, s.extent, s.pitch);
  };
  return fmt::format("Line{{{}, {}, {}, {}, {}, {}, {}, {}}}", l.lattices, l.stride, l.phases, l.taps, l.all_taps,
                     l.tiles, side(l.input), side(l.output));
}

std::string text_of(const Channels& c) {
  return fmt::format("Channels{{{}, {}, {}, {}, {}}}", c.all, c.group, c.band, c.vectors, c.strip_pitch);
}

}  // namespace

bool is_covered(const kernels::ConvolutionOperands& c) {
  const auto is_covered_axis = [](const Axis& axis) {
    return axis.kernel <= kLargestFilter && axis.stride <= std::min(kLargestStride, axis.kernel) &&
           axis.dilation <= (axis.stride > 1 ? 1 : kLargestNarrowDilation) && axis.pad <= kLargestPad;
  };
  const auto lanes = static_cast<int>(16 / size_of(c.dtype));
  return c.rank <= 3 && c.images > 0 && std::all_of(c.axes, c.axes + c.rank, is_covered_axis) &&
         c.x_channels % lanes == 0 && c.y_channels % lanes == 0 && reinterpret_cast<uintptr_t>(c.x) % 16 == 0 &&
         reinterpret_cast<uintptr_t>(c.y) % 16 == 0 && (c.result_type == c.dtype || c.kind == Kind::kWeightGradient) &&
         (c.bias == nullptr || c.bias_type == c.dtype);
}

Problem::Problem(const kernels::ConvolutionOperands& c)
    : input{c.x_channels, c.x_channels / c.groups},
      output{c.y_channels, c.y_channels / c.groups},
      groups(c.groups),
      strips(c.images),
      dtype(c.dtype),
      result_type(c.result_type),
      is_turned(c.kind == Kind::kDataGradient),
      is_weight_gradient(c.kind == Kind::kWeightGradient),
      has_bias(c.bias != nullptr),
      has_relu(c.relu) {
  if (is_turned) std::swap(input, output);
  lines.fill(line_of({}, c.kind));
  for (int i = 0; i < c.rank; ++i) lines[3 - c.rank + i] = line_of(c.axes[i], c.kind);
  // A warp needs several rows, so lines are taken as the rows of one image.
  if (c.rank == 1) lines[1] = line_of({.x = c.images, .y = c.images}, c.kind), strips = 1;
  for (const Line& line : lines) strips *= line.lattices;
}

int Problem::length(int axis) const {
  const Line& line = lines[axis];
  return divide_up(line.output.size - line.output.origin, line.lattices * line.phases);
}

int Problem::input_vectors(int joined) const { return divide_up(reach_of(input, joined, vector()), vector()); }

int Problem::output_runs(int joined) const {
  return divide_up(is_weight_gradient ? reach_of(output, joined, vector()) : joined * output.group * phases(),
                   kRunChannels);
}

Design::Design(const Problem& p, const Sizes& s)
    : problem(p),
      sizes(s),
      lines(p.lines),
      input(p.input),
      output(p.output),
      bands(divide_up(p.groups, s.joined)),
      slices(divide_up(p.output_runs(s.joined), s.runs)),
      chunks(divide_up(p.input_vectors(s.joined), s.vectors * s.splits)),
      tiles((p.strips - 1) / s.strips + 1) {
  const int extents[] = {s.planes, s.warp_rows * s.storeys, s.columns};
  for (int axis = 0; axis < 3; ++axis) {
    Line& line = lines[axis];
    line.output.extent = extents[axis];
    line.input.extent = (extents[axis] - 1) * line.stride + line.taps;
    line.tiles = divide_up(p.length(axis), extents[axis]);
    tiles *= line.tiles;
  }
  input.band = s.joined * input.group, output.band = s.joined * output.group;
  input.vectors = s.vectors, output.vectors = s.runs * kRunChannels / p.vector();

  // The pixels of a line go on in the next bank where a plane ends.
  auto& [planes, rows, columns] = lines;
  const int width = divide_up(columns.input.extent, columns.stride) * columns.stride;
  planes.input.pitch = s.planes > 1 ? padded(width, s.columns, planes.stride) : width;
  input.strip_pitch = planes.input.extent * planes.input.pitch;
  if (s.strips > 1) input.strip_pitch = padded(input.strip_pitch, s.planes * s.columns);
  rows.input.pitch = padded(s.strips * input.strip_pitch, 0);
  planes.output.pitch = s.columns, output.strip_pitch = s.planes * s.columns;
  rows.output.pitch = row_lines() * kLinePixels;
}

int Design::row_lines() const { return divide_up(sizes.strips * sizes.planes * sizes.columns, kLinePixels); }

int Design::team_warps() const { return divide_up(terms() * problem.vector(), 16 * sizes.sheaves); }

int Design::threads() const {
  return 32 * (problem.is_weight_gradient ? team_warps() * sizes.teams : row_lines() * sizes.storeys);
}

int Design::thread_sums() const {
  return 4 * sizes.runs * (problem.is_weight_gradient ? lines[1].taps * sizes.sheaves : sizes.warp_rows);
}

int64_t Design::chunk_weight_bytes() const {
  return int64_t{kFragmentBytes} * divide_up(terms(), 2) * lines[1].taps * sizes.runs;
}

int64_t Design::shared_bytes() const {
  const auto boxes = [&](const Channels& channels, const Side& rows) {
    return int64_t{16} * sizes.stages * channels.vectors * rows.extent * rows.pitch;
  };
  const int64_t inputs = boxes(input, lines[1].input);
  if (!problem.is_weight_gradient) return inputs + (sizes.keeps_weights ? chunks : sizes.stages) * chunk_weight_bytes();
  return std::max(inputs + boxes(output, lines[1].output),
                  sizes.teams > 1 ? int64_t{4} * 32 * team_warps() * thread_sums() : 0);
}

int64_t Design::fragment_bytes() const {
  return problem.is_weight_gradient ? 0 : blocks() * chunks * chunk_weight_bytes();
}

int64_t Design::partial_bytes() const {
  const int64_t bytes_of_thread = 4 * blocks() * thread_sums();
  if (problem.is_weight_gradient) return bytes_of_thread * 32 * team_warps() * sizes.parts;
  return sizes.splits > 1 ? bytes_of_thread * threads() * tiles : 0;
}

std::string Design::name() const {
  return fmt::format("narrow tiles of {}x{}, {} channels to {}", lines[1].output.extent, row_lines() * kLinePixels,
                     sizes.vectors * problem.vector(), sizes.runs * kRunChannels);
}

std::string Design::text() const {
  constexpr int kMostUnrolledProducts = 400;
  const int steps = divide_up(terms(), 2), products = steps * sizes.warp_rows * lines[1].taps * sizes.runs;
  std::string text =
      fmt::format("typedef {} Element;\n#define HAS_SPLITS {:d}\n", name_of(problem.dtype), sizes.splits > 1) +
      warp_products_text(problem.dtype);
  if (problem.is_weight_gradient) text += fmt::format("typedef {} Result;\n", name_of(problem.result_type));
  const std::pair<const char*, int> constants[] = {{"kIsTurned", problem.is_turned},
                                                   {"kHasBias", problem.has_bias},
                                                   {"kHasRelu", problem.has_relu},
                                                   {"kStrips", sizes.strips},
                                                   {"kRuns", sizes.runs},
                                                   {"kSlices", slices},
                                                   {"kChunks", chunks},
                                                   {"kSplits", sizes.splits},
                                                   {"kWarpRows", sizes.warp_rows},
                                                   {"kSheaves", sizes.sheaves},
                                                   {"kTeamWarps", team_warps()},
                                                   {"kThreads", threads()},
                                                   {"kStages", sizes.stages},
                                                   {"kLeastBlocks", sizes.resident_blocks},
                                                   {"kKeepsWeights", sizes.keeps_weights},
                                                   {"kWidestPiece", std::gcd(output.band, problem.vector()) / 2},
                                                   {"kUnrolledSteps", products <= kMostUnrolledProducts ? steps : 1}};
  for (const auto& [name, value] : constants) text += fmt::format("constexpr int {} = {};\n", name, value);
  return text + kPrelude +
         fmt::format(
             "__device__ constexpr Line line(int axis) {{ return axis == 0 ? {} : axis == 1 ? {} : {}; }}\n"
             "__device__ constexpr Channels channels(bool is_input) {{ return is_input ? {} : {}; }}\n",
             text_of(lines[0]), text_of(lines[1]), text_of(lines[2]), text_of(input), text_of(output)) +
         (problem.is_weight_gradient ? kWeightGradient : kConvolution);
}

}  // namespace cortado::cuda::narrow
