#include "backends/cuda/hopper/tapwise_design.h"

#include <algorithm>
#include <climits>
#include <functional>
#include <limits>
#include <numeric>
#include <queue>
#include <utility>

#include "backends/cuda/even_sizes.h"
#include "backends/cuda/hopper/problem.h"

namespace cortado::cuda::hopper {
namespace {

using Kind = ConvolutionOp::Kind;
using Axes = std::array<TapAxis, kTapAxes>;

bool is_covered(const kernels::ConvolutionOperands& c) {
  const auto is_covered_axis = [](const kernels::ConvolutionOperands::Axis& axis) {
    return axis.stride <= std::min(kLongestStep, axis.x) && axis.kernel <= kMostTapsOfAxis;
  };
  // A weight gradient in tf32 has the outer products.
  const bool has_covered_types = c.kind == Kind::kWeightGradient
                                     ? c.dtype != DType::kF32 && c.taps <= kMostSummedTaps
                                     : c.result_type == c.dtype && (c.bias == nullptr || c.bias_type == c.dtype);
  return c.groups == 1 && c.taps > 1 && c.images > 0 && c.rank < kTapAxes && has_covered_types &&
         has_vectors(c.x, c.x_channels, c.dtype) && has_vectors(c.y, c.y_channels, c.dtype) &&
         has_vectors(c.w, c.x_channels, c.dtype) && std::all_of(c.axes, c.axes + c.rank, is_covered_axis);
}

Axes axes_of(const kernels::ConvolutionOperands& c) {
  Axes axes;
  for (int i = 0; i < kTapAxes; ++i) {
    kernels::ConvolutionOperands::Axis a;
    if (i < c.rank) a = c.axes[c.rank - 1 - i];
    if (i == kTapAxes - 1) a.x = a.y = c.images;
    axes[i] = {a.x, a.y, a.kernel, a.stride, a.pad, a.dilation, 1};
  }
  return axes;
}

int lattices_along(const TapAxis& axis, Kind kind) { return ResultBox::lattices(axis, kind == Kind::kDataGradient); }

// The boxes that each task along an axis fetches. A weight gradient's tasks are taps, and the others' are boxes.
std::vector<int> fetches_along(const TapAxis& axis, Kind kind, int lattice) {
  const bool is_turned = kind == Kind::kDataGradient;
  std::vector<int> fetches(kind == Kind::kWeightGradient ? axis.taps : ResultBox::in_lattice(axis, is_turned));
  for (int i = 0; i < std::ssize(fetches); ++i) {
    if (kind == Kind::kWeightGradient) {
      fetches[i] = Stretch(axis, i).boxes;
    } else {
      const ResultBox box(axis, is_turned, lattice, i);
      for (int tap = 0; tap < axis.taps; ++tap) fetches[i] += box.meets(tap) ? 1 : 0;
    }
  }
  return fetches;
}

// The same for all tasks of one lattice, in the order of the grid.
std::vector<int> fetches_of(const Axes& axes, Kind kind, int lattice) {
  std::vector<int> all = {1};
  for (const TapAxis& axis : axes) {
    const std::vector<int> inner = std::exchange(all, {});
    for (const int outer : fetches_along(axis, kind, lattice % lattices_along(axis, kind))) {
      for (const int each : inner) all.push_back(outer * each);
    }
    lattice /= lattices_along(axis, kind);
  }
  return all;
}

struct BoxSide {
  int size;
  double fetches, tasks;
};

// The pixels of a weight gradient's box are the terms of a sum, so it has to be full.
std::vector<BoxSide> sides_for(TapAxis axis, Kind kind, int pixels) {
  const int results = kind == Kind::kDataGradient ? divide_up(axis.x, axis.stride) : axis.y;
  const std::vector<int> sizes =
      kind == Kind::kWeightGradient ? std::vector{64, 32, 16, 8, 4, 2, 1} : even_sizes(results, pixels);
  std::vector<BoxSide> sides;
  for (const int size : sizes) {
    if (!fits_in_box(size, axis.stride)) continue;
    axis.in_box = size;
    BoxSide& side = sides.emplace_back(BoxSide{size, 0, 0});
    for (int lattice = 0; lattice < lattices_along(axis, kind); ++lattice) {
      for (const int fetches : fetches_along(axis, kind, lattice)) side.fetches += fetches, ++side.tasks;
    }
  }
  return sides;
}

// Gives the axes the box of `pixels` that takes the fewest fetches, and of those the widest.
Axes with_best_box(Axes axes, Kind kind, int pixels) {
  std::array<std::vector<BoxSide>, kTapAxes> sides;
  for (int i = 0; i < kTapAxes; ++i) sides[i] = sides_for(axes[i], kind, pixels);
  Axes best = axes;
  double least = std::numeric_limits<double>::max();
  const std::function<void(int, int, double, double)> extend = [&](int i, int room, double fetches, double tasks) {
    if (i == kTapAxes) {
      if (fetches + tasks / 2 < least && (room == 1 || kind != Kind::kWeightGradient)) {
        least = fetches + tasks / 2, best = axes;
      }
      return;
    }
    for (const BoxSide& side : sides[i]) {
      axes[i].in_box = side.size;
      if (side.size <= room) extend(i + 1, room / side.size, fetches * side.fetches, tasks * side.tasks);
    }
  };
  extend(0, pixels, 1, 1);
  return best;
}

// These are fitted to an H200.
double cycles_of_task(const TapwiseBlock& block, double steps, int64_t result_bytes) {
  constexpr double kBytesOfCycle = 56;  // between a multiprocessor and the L2 cache
  const double step = std::max(block.rows * block.columns / 30.0, block.slot_bytes() / kBytesOfCycle);
  const double stored = 1.0 * block.rows * block.columns * static_cast<double>(result_bytes);
  const double crowding = block.resident > 1 ? 1.12 : 1;
  return crowding * steps * step + (3500 + stored / 32) / block.resident / block.resident;
}
constexpr double kStartCycles = 4000, kCopiedBytesOfCycle = 1500;

// Each task is `copies` blocks, and the card hands them out in order to whichever multiprocessor is free.
double cycles_of_grid(const std::vector<double>& tasks, int copies, int multiprocessors) {
  if (std::ssize(tasks) * copies > int64_t{32} * multiprocessors) {
    return kStartCycles + std::accumulate(tasks.begin(), tasks.end(), 0.0) * copies / multiprocessors;
  }
  std::priority_queue<double, std::vector<double>, std::greater<>> ends({}, std::vector<double>(multiprocessors));
  double last = 0;
  for (const double cycles : tasks) {
    for (int copy = 0; copy < copies; ++copy) {
      const double end = ends.top() + cycles;
      ends.pop(), ends.push(end);
      last = std::max(last, end);
    }
  }
  return kStartCycles + last;
}

TapwiseDesign convolution_design(const kernels::ConvolutionOperands& c, const TapwiseBlock& block, const Axes& axes,
                                 int multiprocessors) {
  const bool is_turned = c.kind == Kind::kDataGradient;
  const int element = static_cast<int>(size_of(c.dtype));
  const int chunks = divide_up(is_turned ? c.y_channels : c.x_channels, line_of(c.dtype));
  const int copies = divide_up(is_turned ? c.x_channels : c.y_channels, block.columns);
  int lattices = 1;
  for (const TapAxis& axis : axes) lattices *= lattices_along(axis, c.kind);
  std::vector<double> tasks;
  for (int lattice = 0; lattice < lattices; ++lattice) {
    for (const int fetches : fetches_of(axes, c.kind, lattice)) {
      tasks.push_back(cycles_of_task(block, 1.0 * fetches * chunks, element));
    }
  }
  TapwiseDesign design{.block = block, .axes = axes, .grid = dim3(tasks.size() / lattices * copies, lattices)};
  design.cycles = cycles_of_grid(tasks, copies, multiprocessors);
  if (is_turned && c.dtype == DType::kF32) {
    design.scratch_bytes = int64_t{4} * c.taps * c.x_channels * c.y_channels;
    design.cycles += kStartCycles + 2 * static_cast<double>(design.scratch_bytes) / kCopiedBytesOfCycle;
  }
  return design;
}

// Each further part goes to the tap whose parts are the longest, as long as the scratch and the card have room.
TapwiseDesign weight_gradient_design(const kernels::ConvolutionOperands& c, const TapwiseBlock& block, const Axes& axes,
                                     const Resources& resources) {
  const std::vector<int> fetches = fetches_of(axes, c.kind, 0);
  const int across = divide_up(c.x_channels, block.columns), down = divide_up(c.y_channels, block.rows);
  const int copies = across * down;
  const int64_t part_bytes = int64_t{4} * c.x_channels * c.y_channels;
  const auto design_with = [&](const std::vector<int>& parts, int count) {
    const bool is_split = count > c.taps;
    std::vector<double> tasks;
    for (int tap = 0; tap < c.taps; ++tap) {
      const int steps = (fetches[tap] + parts[tap] - 1) / parts[tap];
      tasks.insert(tasks.end(), parts[tap], cycles_of_task(block, steps, is_split ? 4 : size_of(c.result_type)));
    }
    const int64_t scratch_bytes = is_split ? count * part_bytes : 0;
    const double merging = is_split ? kStartCycles + static_cast<double>(scratch_bytes) / kCopiedBytesOfCycle : 0;
    return TapwiseDesign{block,         axes,
                         parts,         dim3(across, down, count),
                         scratch_bytes, cycles_of_grid(tasks, copies, resources.multiprocessors) + merging};
  };

  std::vector<int> parts(c.taps, 1);
  TapwiseDesign best = design_with(parts, c.taps);
  const int64_t fitting = std::min<int64_t>(resources.scratch_bytes, INT_MAX) / part_bytes;
  int count = c.taps;
  for (int waves = 1; waves <= 4; ++waves) {
    const int64_t wanted = std::min<int64_t>(waves * resources.multiprocessors / copies, fitting);
    if (wanted <= count) continue;
    for (; count < wanted; ++count) {
      int longest = 0;
      for (int tap = 1; tap < c.taps; ++tap) {
        if (int64_t{fetches[tap]} * parts[longest] > int64_t{fetches[longest]} * parts[tap]) longest = tap;
      }
      ++parts[longest];
    }
    if (TapwiseDesign design = design_with(parts, count); design.cycles < best.cycles) best = std::move(design);
  }
  return best;
}

}  // namespace

std::vector<TapwiseDesign> tapwise_designs(const kernels::ConvolutionOperands& c, const Resources& resources) {
  if (!is_covered(c)) return {};
  const bool is_weight_gradient = c.kind == Kind::kWeightGradient;
  std::vector<TapwiseDesign> designs;
  Axes axes{};
  int pixels = 0;
  for (const TapwiseBlock& block : kTapwiseBlocks) {
    const int wanted = is_weight_gradient ? kSummedPixels : block.rows;
    if (std::exchange(pixels, wanted) != wanted) axes = with_best_box(axes_of(c), c.kind, pixels);
    TapwiseDesign design = is_weight_gradient ? weight_gradient_design(c, block, axes, resources)
                                              : convolution_design(c, block, axes, resources.multiprocessors);
    if (design.scratch_bytes <= resources.scratch_bytes) designs.push_back(std::move(design));
  }
  std::ranges::stable_sort(designs, {}, &TapwiseDesign::cycles);
  return designs;
}

}  // namespace cortado::cuda::hopper
