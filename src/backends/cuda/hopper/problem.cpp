#include "backends/cuda/hopper/problem.h"

#include <algorithm>
#include <utility>

#include "ir/fusion.h"

namespace cortado::cuda::hopper {
namespace {

using Kind = ConvolutionOp::Kind;
using Axis = kernels::ConvolutionOperands::Axis;

bool is_covered(const kernels::ConvolutionOperands& c) {
  const auto is_covered_axis = [&](const Axis& axis) {
    return axis.stride <= std::min({c.kind == Kind::kForward ? 1 : 2, axis.kernel, axis.x}) &&
           axis.dilation <= (axis.stride == 1 ? kLargestHaloDilation : 1) && axis.kernel <= kLargestHaloFilter;
  };
  const bool has_covered_rank = c.rank == 2 || (c.rank <= 3 && c.axes[0].stride == 1);
  if (!has_covered_rank || c.taps == 1 || c.images == 0 || !std::all_of(c.axes, c.axes + c.rank, is_covered_axis)) {
    return false;
  }
  return has_vectors(c.x, c.x_channels, c.dtype) && has_vectors(c.y, c.y_channels, c.dtype) &&
         (c.kind == Kind::kWeightGradient || c.result_type == c.dtype) && (c.bias == nullptr || c.bias_type == c.dtype);
}

Images dense_images(void* address, DType dtype, int count, int planes, int height, int width, int channels) {
  const int64_t pixel = channels * size_of(dtype), row = width * pixel;
  return {static_cast<std::byte*>(address),
          dtype,
          count,
          height,
          width,
          channels,
          row * height * planes,
          row,
          pixel,
          planes};
}

// The pixels of x from `start` on along one axis, a stride apart, and the taps that meet them.
struct Lattice {
  int size, first_weight;
  FilterAxis filter;

  Lattice(const Axis& axis, int start, int weights_step) : size(divide_up(axis.x - start, axis.stride)) {
    const int first_tap = (start + axis.pad) % axis.stride;
    first_weight = first_tap * weights_step;
    filter = {divide_up(axis.kernel - first_tap, axis.stride), (start + axis.pad) / axis.stride,
              axis.stride * weights_step, axis.kernel > 1 ? axis.dilation : 1};
  }
};

}  // namespace

int Problem::channels_met(bool a_is_x) const {
  const int a_channels = (a_is_x ? x : y).channels, b_channels = (a_is_x ? y : x).channels;
  const WeightLayout layout = weight_layout(a_is_x, false, false);
  int most = 0;
  for (int block = 0; block * kWarpgroupChannels < a_channels; ++block) {
    const int groups_begun = divide_up(std::min((block + 1) * kWarpgroupChannels, a_channels), a_channels / groups);
    most = std::max(most, groups_begun * (b_channels / groups) - first_b_of(layout, block));
  }
  return most;
}

int Problem::stack_for(const Images& images) const {
  if (groups > 1 || planes.taps == 1 || planes.dilation > 1) return 1;
  return images.channels <= kWarpgroupChannels / 4 ? 4 : images.channels <= kWarpgroupChannels / 2 ? 2 : 1;
}

Problem Problem::with_stacked_rows() const {
  if (x.planes * y.planes * planes.taps > 1 || rows.taps == 1 || rows.dilation > 1) return *this;
  Problem stacked = *this;
  std::swap(stacked.planes, stacked.rows);
  for (Images* images : {&stacked.x, &stacked.y}) {
    const Images old = *images;
    images->count = 1, images->planes = old.height, images->height = old.count;
    images->image_bytes = old.height * old.row_bytes, images->row_bytes = old.image_bytes;
  }
  return stacked;
}

Problem Problem::with_taps_along_rows() const {
  Problem turned = *this;
  const auto is_dense = [](const Images& images) { return images.row_bytes == images.width * images.pixel_bytes; };
  const bool keeps_pixels = columns.taps == 1 && rows.pad == 0 && columns.pad == 0 && x.height == y.height &&
                            x.width == y.width && is_dense(x) && x.image_bytes == x.planes * x.height * x.row_bytes;
  if (rows.taps == 1 && columns.taps > kMostBandColumns) {
    std::swap(turned.rows, turned.columns);
    for (Images* images : {&turned.x, &turned.y}) {
      std::swap(images->height, images->width);
      std::swap(images->row_bytes, images->pixel_bytes);
    }
  } else if (rows.taps == 1 && planes.taps > 1 && keeps_pixels) {
    std::swap(turned.rows, turned.planes);
    for (Images* images : {&turned.x, &turned.y}) {
      images->width *= images->height, images->row_bytes *= images->height;
      images->height = std::exchange(images->planes, 1);
    }
  }
  return turned;
}

Tiling Problem::tiling(int images, int stacks, int height, int width, int tile_height) const {
  const int across = divide_up(width, kTileWidth * columns.dilation) * columns.dilation;
  const int down = divide_up(height, tile_height * rows.dilation) * rows.dilation;
  return {across, down, stacks, images * stacks * across * down, rows.dilation, columns.dilation};
}

WeightLayout Problem::weight_layout(bool a_is_x, bool turn_rows, bool turn_columns) const {
  const auto span = [](const FilterAxis& axis) { return (axis.taps - 1) * axis.step; };
  return {.origin = first_weight + (turn_rows ? span(rows) : 0) + (turn_columns ? span(planes) + span(columns) : 0),
          .filter_step = filter_size,
          .plane_step = turn_columns ? -planes.step : planes.step,
          .row_step = turn_rows ? -rows.step : rows.step,
          .column_step = turn_columns ? -columns.step : columns.step,
          .planes = planes.taps,
          .groups = groups,
          .group_channels = x.channels / groups,
          .group_filters = y.channels / groups,
          .a_is_x = a_is_x};
}

Axis rows_of(const kernels::ConvolutionOperands& c) {
  return c.rank == 1 ? Axis{.x = c.images, .y = c.images} : c.axes[c.rank - 2];
}

std::vector<Problem> problems_of(const kernels::ConvolutionOperands& c) {
  if (!is_covered(c)) return {};
  const Axis d = c.rank == 3 ? c.axes[0] : Axis{}, h = rows_of(c), &w = c.axes[c.rank - 1];
  const int images = c.rank == 1 ? 1 : c.images;
  const Images x = dense_images(c.x, c.dtype, images, d.x, h.x, w.x, c.x_channels);
  const Images y = dense_images(c.y, c.dtype, images, d.y, h.y, w.y, c.y_channels);
  const int depth = c.x_channels / c.groups;
  const FilterAxis planes = Lattice(d, 0, h.kernel * w.kernel * depth).filter;
  std::vector<Problem> problems;
  for (int top = 0; top < h.stride; ++top) {
    for (int left = 0; left < w.stride; ++left) {
      const Lattice rows(h, top, w.kernel * depth), columns(w, left, depth);
      Images part = x;
      part.address += top * x.row_bytes + left * x.pixel_bytes;
      part.height = rows.size;
      part.width = columns.size;
      part.row_bytes *= h.stride;
      part.pixel_bytes *= w.stride;
      problems.push_back({c.kind, part, y, planes, rows.filter, columns.filter, c.w,
                          rows.first_weight + columns.first_weight, c.taps * depth, c.groups, c.result_type, c.bias,
                          c.relu});
    }
  }
  return problems;
}

}  // namespace cortado::cuda::hopper
