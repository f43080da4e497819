#pragma once

#include "ir/op.h"
#include "kernels/grid.h"

namespace cortado::kernels {

// The operands of a ConvolutionOp in any direction. Each of x, w and y may stand for its gradient.
struct ConvolutionOperands {
  struct Axis {
    int x = 1, y = 1, kernel = 1, stride = 1, pad = 0, dilation = 1;
  };
  ConvolutionOp::Kind kind = ConvolutionOp::Kind::kForward;
  void *x = nullptr, *w = nullptr, *y = nullptr;
  const void* bias = nullptr;
  DType dtype = DType::kF32, result_type = DType::kF32, bias_type = DType::kF32;
  bool relu = false;
  int images = 0, x_channels = 0, y_channels = 0, groups = 1;
  int x_places = 1, y_places = 1, taps = 1;  // products over the axes
  int rank = 0;
  Axis axes[Shape::kMaxAxes];
};

// Any convolution, one element of the result to a cell.
struct PlainConvolution {
  ConvolutionOperands p;

  Grid grid() const {
    if (p.kind == ConvolutionOp::Kind::kForward) return {p.images, 1, p.y_places, p.y_channels};
    if (p.kind == ConvolutionOp::Kind::kDataGradient) return {p.images, 1, p.x_places, p.x_channels};
    return {p.y_channels, 1, p.taps, p.x_channels / p.groups};
  }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    if (p.kind == ConvolutionOp::Kind::kForward) return forward(cell.image, cell.column, cell.group);
    if (p.kind == ConvolutionOp::Kind::kDataGradient) return data_gradient(cell.image, cell.column, cell.group);
    weight_gradient(cell.image, cell.column, cell.group);
  }

 private:
  // The place in x that a place in y reads with a tap, or the reverse; -1 if there is none.
  template <bool kFromY>
  CORTADO_HOST_DEVICE int partner(int place, int tap) const {
    int result = 0, pitch = 1;
    for (int i = p.rank - 1; i >= 0; --i) {
      const ConvolutionOperands::Axis& axis = p.axes[i];
      const int own_size = kFromY ? axis.y : axis.x, other_size = kFromY ? axis.x : axis.y;
      const int own = place % own_size, shift = tap % axis.kernel * axis.dilation - axis.pad;
      if (!kFromY && (own - shift) % axis.stride != 0) return -1;
      const int other = kFromY ? own * axis.stride + shift : (own - shift) / axis.stride;
      if (other < 0 || other >= other_size) return -1;
      result += other * pitch;
      pitch *= other_size;
      place /= own_size;
      tap /= axis.kernel;
    }
    return result;
  }

  CORTADO_HOST_DEVICE float dot(const void* a, int a_first, int a_stride, const void* b, int b_first, int b_stride,
                                int count) const {
    float sum = 0;
    for (int i = 0; i < count; ++i) {
      sum += load_any(a, p.dtype, a_first + i * a_stride) * load_any(b, p.dtype, b_first + i * b_stride);
    }
    return sum;
  }

  CORTADO_HOST_DEVICE void forward(int image, int place, int filter) const {
    const int depth = p.x_channels / p.groups, channel = filter / (p.y_channels / p.groups) * depth;
    float sum = p.bias == nullptr ? 0 : load_any(p.bias, p.bias_type, filter);
    for (int tap = 0; tap < p.taps; ++tap) {
      const int source = partner<true>(place, tap);
      if (source < 0) continue;
      sum += dot(p.x, (image * p.x_places + source) * p.x_channels + channel, 1, p.w, (filter * p.taps + tap) * depth,
                 1, depth);
    }
    store_any(p.y, p.result_type, (image * p.y_places + place) * p.y_channels + filter, p.relu ? fn_relu(sum) : sum);
  }

  CORTADO_HOST_DEVICE void data_gradient(int image, int place, int channel) const {
    const int depth = p.x_channels / p.groups, filters = p.y_channels / p.groups, filter = channel / depth * filters;
    const int own = (image * p.x_places + place) * p.x_channels + channel;
    float sum = 0;
    for (int tap = 0; tap < p.taps; ++tap) {
      const int source = partner<false>(place, tap);
      if (source < 0) continue;
      sum += dot(p.y, (image * p.y_places + source) * p.y_channels + filter, 1, p.w,
                 (filter * p.taps + tap) * depth + channel % depth, p.taps * depth, filters);
    }
    store_any(p.x, p.result_type, own, sum);
  }

  CORTADO_HOST_DEVICE void weight_gradient(int filter, int tap, int channel_in_group) const {
    const int depth = p.x_channels / p.groups;
    const int channel = filter / (p.y_channels / p.groups) * depth + channel_in_group;
    double sum = 0;  // it may have millions of terms
    for (int place = 0; place < p.y_places; ++place) {
      const int source = partner<true>(place, tap);
      if (source < 0) continue;
      sum += dot(p.x, source * p.x_channels + channel, p.x_places * p.x_channels, p.y, place * p.y_channels + filter,
                 p.y_places * p.y_channels, p.images);
    }
    store_any(p.w, p.result_type, (filter * p.taps + tap) * depth + channel_in_group, static_cast<float>(sum));
  }
};

}  // namespace cortado::kernels
