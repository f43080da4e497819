#include "kernels/pooling_launch.h"

#include <algorithm>

#include "backends/cpu/host_device.h"
#include "backends/cpu/simd.h"
#include "backends/kernel_operands.h"

// In float32, the walks of kernels/pooling.h run with the loop over channels innermost, where it is vectorised.
namespace cortado::cpu {
namespace {

using kernels::Patch;
using kernels::PoolingOperands;
constexpr int kChunk = 256;  // channels whose taps are held as int32

// Rows are counted over all images.
template <bool kMax, bool kTaps = false>
void pool_rows(const PoolingOperands& p, int64_t begin, int64_t end) {
  const PoolingWindow w = p.window;
  for (int64_t place = begin * w.out_w; place < end * w.out_w; ++place) {
    const auto image = static_cast<int>(place / w.out_w / w.out_h);
    const auto row = static_cast<int>(place / w.out_w % w.out_h), column = static_cast<int>(place % w.out_w);
    const kernels::WindowInImage inside = p.window_at(row, column);
    const float share = kMax ? 1 : p.share(row, column);
    for (int first = 0; first < p.image.channels; first += kChunk) {
      const int count = std::min(kChunk, p.image.channels - first);
      const Patch<float, 1> patch(p.image, image, inside.top, inside.left, first);
      float* y = static_cast<float*>(p.pooled.data) + place * p.image.channels + first;
      int32_t taps[kChunk];
      const float start = kMax && !inside.empty() ? -INFINITY : 0;
      bool started = false;
      const auto take = [&](const float* x, int tap, auto is_first) {
#pragma omp simd
        for (int c = 0; c < count; ++c) {
          const float held = is_first ? start : y[c];
          if constexpr (kTaps) {
            const int32_t held_tap = is_first ? tap : taps[c];
            taps[c] = held_tap + (x[c] > held ? tap - held_tap : 0);
          }
          y[c] = kMax ? kernels::larger(x[c], held) : held + x[c] * share;
        }
      };
      for (int i = inside.first_row; i < inside.end_row; ++i) {
        for (int j = inside.first_column; j < inside.end_column; ++j, started = true) {
          started ? take(patch.at(i, j), i * w.kernel_w + j, std::false_type{})
                  : take(patch.at(i, j), i * w.kernel_w + j, std::true_type{});
        }
      }
      if (!started) {
        std::fill_n(y, count, 0.F);
        std::fill_n(taps, count, 0);
      }
      if (!kTaps) continue;
      std::copy_n(taps, count, static_cast<uint8_t*>(p.taps.data) + place * p.image.channels + first);
    }
  }
}

// Each row of dx collects from the rows of windows that cover it.
template <PoolOp::Kind kKind>
void spread_rows(const PoolingOperands& p, int64_t begin, int64_t end) {
  const PoolingWindow w = p.window;
  const int64_t channels = p.image.channels;
  for (int64_t line = begin; line < end; ++line) {
    const int64_t image = line / p.image.height;
    const int y = static_cast<int>(line % p.image.height) + w.pad_h;
    float* dx_row = static_cast<float*>(p.image.data) + line * p.image.width * channels;
    std::fill_n(dx_row, p.image.width * channels, 0.F);
    for (int row = kernels::first_window(y, w.kernel_h, w.stride_h); row < w.out_h && row * w.stride_h <= y; ++row) {
      for (int column = 0; column < w.out_w; ++column) {
        const kernels::WindowInImage inside = p.window_at(row, column);
        const int64_t offset = ((image * w.out_h + row) * w.out_w + column) * channels;
        const float* dy = static_cast<const float*>(p.pooled.data) + offset;
        for (int j = inside.first_column; j < inside.end_column; ++j) {
          float* dx = dx_row + (inside.left + j) * channels;
          if constexpr (kKind == PoolOp::Kind::kAverageGradient) {
            const float share = p.share(row, column);
#pragma omp simd
            for (int64_t c = 0; c < channels; ++c) dx[c] += dy[c] * share;
          } else {
            const uint8_t* taps = static_cast<const uint8_t*>(p.taps.data) + offset;
            const int tap = (y - row * w.stride_h) * w.kernel_w + j;
#pragma omp simd
            for (int64_t c = 0; c < channels; ++c) {
              const float given = dy[c], held = dx[c];
              const bool hit = taps[c] == tap;
              dx[c] = (kKind == PoolOp::Kind::kUnpool && hit ? 0 : held) + (hit ? given : 0);
            }
          }
        }
      }
    }
  }
}

auto routine_for(PoolOp::Kind kind, bool has_taps) {
  using Kind = PoolOp::Kind;
  if (kind == Kind::kMax) return has_taps ? vectorised<&pool_rows<true, true>>() : vectorised<&pool_rows<true>>();
  if (kind == Kind::kAverage) return vectorised<&pool_rows<false>>();
  if (kind == Kind::kMaxGradient) return vectorised<&spread_rows<Kind::kMaxGradient>>();
  return kind == Kind::kUnpool ? vectorised<&spread_rows<Kind::kUnpool>>()
                               : vectorised<&spread_rows<Kind::kAverageGradient>>();
}

}  // namespace

Task prepare(const PoolOp& pool, const Operands& operands) {
  const Op& op = operands.op;
  const PoolingOperands p = kernel_operands(pool, op, operands.bound);
  const DType type = operands.bound.dtype(op.outputs[0]);
  if (type != DType::kF32 || p.has_long_taps() || p.slopes != nullptr) {
    return kernels::with_float_type(
        type, [&](auto element) { return kernels::launch_pooling<decltype(element)>(pool.kind, p, HostDevice(op)); });
  }
  const Shape& result = op.outputs[0].shape;
  return {[p, routine = routine_for(pool.kind, p.taps.data != nullptr), rows = result[0] * result[2],
           work = result.count() + op.inputs[0].shape.count()] {
            parallel_for(rows, work, [&](int64_t begin, int64_t end) { routine(p, begin, end); });
          },
          "pooling by rows"};
}

}  // namespace cortado::cpu
