#include <algorithm>

#include "backends/cpu/forward_convolution.h"
#include "backends/cpu/parallel.h"

// A tile is some neighbours in a row of y, and a vector of channels. Each pixel of x that it needs is loaded once.
namespace cortado::cpu {
namespace {

using kernels::divide_up;

constexpr int kTileColumns = 7, kMostChunkChannels = 256, kWidestVector = 16;

struct Problem {
  kernels::ConvolutionOperands p;
  ConvolutionEnd end;
  // Channels are cut into chunks, whose weights are transposed on the stack.
  int chunks = divide_up(p.x_channels, kMostChunkChannels - kWidestVector);
  int64_t rows = int64_t{p.images} * p.axes[0].y;

  int first_channel(int64_t chunk) const {
    return chunk == chunks ? p.x_channels
                           : static_cast<int>(p.x_channels * chunk / chunks / kWidestVector * kWidestVector);
  }
};

template <int kSide, int kStride>
struct Depthwise {
  template <int kLanes>
  class Kernel {
   public:
    // A task is a row of y in a chunk.
    static void run(const Problem& q, int64_t begin, int64_t end) {
      Chunk chunk;
      for (int64_t task = begin; task < end; ++task) {
        if (task == begin || task % q.rows == 0) chunk.take(q, task / q.rows);
        for (int column = 0; column < q.p.axes[1].y; column += kTileColumns) run_tiles(q, chunk, task % q.rows, column);
      }
    }

   private:
    using Vector = typename VectorOf<kLanes>::Type;
    static constexpr int kTaps = kSide * kSide, kSpan = (kTileColumns - 1) * kStride + kSide;

    struct Chunk {
      // By vector: the taps, and then the bias.
      Vector numbers[kMostChunkChannels / kLanes][kTaps + 1];
      int first = 0, channels = 0;

      int vectors() const { return divide_up(channels, kLanes); }
      // The last vector may overlap the one before it.
      int channel(int vector) const { return first + std::min(vector * kLanes, channels - kLanes); }

      void take(const Problem& q, int64_t index) {
        first = q.first_channel(index);
        channels = q.first_channel(index + 1) - first;
        for (int v = 0; v < vectors(); ++v) {
          const float* weights = static_cast<const float*>(q.p.w) + int64_t{channel(v)} * kTaps;
          for (int lane = 0; lane < kLanes; ++lane) {
            for (int tap = 0; tap < kTaps; ++tap) numbers[v][tap][lane] = weights[lane * kTaps + tap];
          }
          numbers[v][kTaps] = Vector{};
          if (q.p.bias != nullptr) load_vector(numbers[v][kTaps], static_cast<const float*>(q.p.bias) + channel(v));
        }
      }
    };

    static void run_tiles(const Problem& q, const Chunk& chunk, int64_t row, int column) {
      const auto &down = q.p.axes[0], &across = q.p.axes[1];
      const ConvolutionEnd end = q.end;
      const int64_t pitch = q.p.x_channels, row_pitch = across.x * pitch;
      const int top = static_cast<int>(row % down.y) * kStride - down.pad, left = column * kStride - across.pad;
      const int first_row = std::max(-top, 0), end_row = std::min(kSide, down.x - top);
      const int first_column = -left, end_column = across.x - left, columns = across.y - column;
      const int64_t corner = (row / down.y * down.x + top) * row_pitch + left * pitch;
      const auto* x = static_cast<const float*>(q.p.x);
      auto* y = static_cast<float*>(q.p.y);
      for (int v = 0; v < chunk.vectors(); ++v) {
        Vector sums[kTileColumns];
#pragma GCC unroll 7
        for (Vector& sum : sums) sum = chunk.numbers[v][kTaps];
        for (int i = first_row; i < end_row; ++i) {
          const Vector* weights = chunk.numbers[v] + i * kSide;
          int64_t offset = corner + i * row_pitch + chunk.channel(v);
#pragma GCC unroll 19
          for (int j = 0; j < kSpan; ++j, offset += pitch) {
            Vector pixel{};
            if (j >= first_column && j < end_column) load_vector(pixel, x + offset);
#pragma GCC unroll 7
            for (int k = 0; k < kTileColumns; ++k) {
              if (j >= k * kStride && j < k * kStride + kSide) sums[k] += pixel * weights[j - k * kStride];
            }
          }
        }
        int64_t offset = (row * across.y + column) * pitch + chunk.channel(v);
#pragma GCC unroll 7
        for (int k = 0; k < kTileColumns; ++k, offset += pitch) {
          if (k >= columns) break;
          end.apply(sums[k], offset);
          store_vector(y + offset, sums[k]);
        }
      }
      for (int k = 0; end.swish && k < std::min(columns, kTileColumns); ++k) {
        end.activate(y + (row * across.y + column + k) * pitch + chunk.first, chunk.channels);
      }
    }
  };
};

template <int kSide>
auto kernel_for(int stride) {
  return stride == 1 ? for_vector_lanes<Depthwise<kSide, 1>::template Kernel>()
                     : for_vector_lanes<Depthwise<kSide, 2>::template Kernel>();
}

}  // namespace

Task prepare_depthwise_convolution(const kernels::ConvolutionOperands& p, ConvolutionEnd end) {
  const int side = p.axes[0].kernel, stride = p.axes[0].stride;
  const auto run = side == 3 ? kernel_for<3>(stride) : side == 5 ? kernel_for<5>(stride) : kernel_for<7>(stride);
  return {[q = Problem{p, end}, run] {
            const int64_t work = q.rows * q.p.axes[1].y * q.p.y_channels * q.p.taps / 3;
            parallel_for(q.chunks * q.rows, work, [&](int64_t begin, int64_t stop) { run(q, begin, stop); });
          },
          "depthwise"};
}

}  // namespace cortado::cpu
