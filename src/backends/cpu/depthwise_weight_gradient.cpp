#include "backends/cpu/depthwise_weight_gradient.h"

#include <algorithm>

#include "backends/cpu/parallel.h"
#include "backends/cpu/vectors.h"

// A task is one tap for a vector of channels. A thread takes a batch of them down the images together, so that the rows
// which they share stay in its cache.
namespace cortado::cpu {
namespace {

using kernels::ConvolutionOperands;
using kernels::divide_up;

constexpr int kBatch = 256;

template <int kLanes>
class Kernel {
 public:
  static void run(const ConvolutionOperands& p, int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kBatch) {
      run_batch(p, first, static_cast<int>(std::min<int64_t>(kBatch, end - first)));
    }
  }

 private:
  using Vector = typename VectorOf<kLanes>::Type;

  struct Tap {
    int channel;
    int row, column;            // of x, for the first pixel of y
    int first_column, columns;  // of y, where the tap lies inside x
  };

  static Tap tap_of(const ConvolutionOperands& p, int64_t task) {
    const auto &down = p.axes[0], &across = p.axes[1];
    const int tap = static_cast<int>(task % p.taps), column = tap % across.kernel * across.dilation - across.pad;
    const int first = divide_up(std::max(-column, 0), across.stride);
    const int end = std::min(divide_up(std::max(across.x - column, 0), across.stride), across.y);
    // The last vector may overlap the one before it.
    return {std::min(static_cast<int>(task / p.taps) * kLanes, p.x_channels - kLanes),
            tap / across.kernel * down.dilation - down.pad, column, first, end - first};
  }

  // Two sums, so that neither waits for the other.
  static void add_row(Vector& total, const float* x, int64_t x_step, const float* dy, int64_t dy_step, int columns) {
    Vector even{}, odd{}, a, b;
    const auto add = [&](Vector& sum, int column) {
      load_vector(a, x + column * x_step);
      load_vector(b, dy + column * dy_step);
      sum += a * b;
    };
    for (int column = 0; column + 1 < columns; column += 2) {
      add(even, column);
      add(odd, column + 1);
    }
    if (columns % 2 == 1) add(even, columns - 1);
    total += even + odd;
  }

  static void run_batch(const ConvolutionOperands& p, int64_t first, int count) {
    const auto &down = p.axes[0], &across = p.axes[1];
    const int64_t pitch = p.x_channels;
    Tap taps[kBatch];
    for (int i = 0; i < count; ++i) taps[i] = tap_of(p, first + i);
    Vector sums[kBatch] = {};
    for (int64_t image = 0; image < p.images; ++image) {
      const float* x = static_cast<const float*>(p.x) + image * p.x_places * pitch;
      for (int row = 0; row < down.y; ++row) {
        const float* dy = static_cast<const float*>(p.y) + (image * down.y + row) * across.y * pitch;
        for (int i = 0; i < count; ++i) {
          const Tap& tap = taps[i];
          const int64_t x_row = row * down.stride + tap.row, x_column = tap.first_column * across.stride + tap.column;
          if (x_row < 0 || x_row >= down.x || tap.columns <= 0) continue;
          add_row(sums[i], x + (x_row * across.x + x_column) * pitch + tap.channel, across.stride * pitch,
                  dy + tap.first_column * pitch + tap.channel, pitch, tap.columns);
        }
      }
    }
    for (int i = 0; i < count; ++i) {
      const int64_t vector = (first + i) / p.taps, tap = (first + i) % p.taps;
      for (int64_t channel = vector * kLanes; channel < taps[i].channel + kLanes; ++channel) {
        static_cast<float*>(p.w)[channel * p.taps + tap] = sums[i][channel - taps[i].channel];
      }
    }
  }
};

}  // namespace

Task prepare_depthwise_weight_gradient(const ConvolutionOperands& p) {
  const int64_t tasks = int64_t{divide_up(p.x_channels, vector_lanes())} * p.taps;
  const int64_t work = int64_t{p.images} * p.y_places * p.y_channels * p.taps / 3;
  return {[p, tasks, work, run = for_vector_lanes<Kernel>()] {
            parallel_for(tasks, work, [&](int64_t begin, int64_t end) { run(p, begin, end); });
          },
          "depthwise"};
}

}  // namespace cortado::cpu
