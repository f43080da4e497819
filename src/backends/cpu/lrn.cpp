#include "kernels/lrn.h"

#include <algorithm>
#include <vector>

#include "backends/cpu/host_device.h"
#include "backends/cpu/simd.h"
#include "backends/kernel_operands.h"

// In float32, the formulas of kernels/lrn.h run a pixel at a time, each vectorised over the pixel's channels.
namespace cortado::cpu {
namespace {

// A number for each channel, padded with zeros on both sides as far as a window reaches.
class WindowSums {
 public:
  WindowSums(int channels, int size)
      : channels_(channels),
        reach_(std::min(size / 2, channels - 1)),
        padded_(channels + 2 * reach_),
        sums_(channels) {}

  float* terms() { return padded_.data() + reach_; }
  const float* add_up() {
    float* sums = sums_.data();
    std::copy_n(padded_.begin(), channels_, sums);
    for (int shift = 1; shift < 2 * reach_; shift += 2) {
      const float* shifted = padded_.data() + shift;
#pragma omp simd
      for (int c = 0; c < channels_; ++c) sums[c] += shifted[c] + shifted[c + 1];
    }
    return sums;
  }

 private:
  int channels_, reach_;
  std::vector<float> padded_, sums_;
};

// The usual beta needs no logarithm.
void raise_scales(const kernels::LrnOperands& p, const float* squares, float* factors) {
  const float k = p.window.k, a = p.a, beta = p.window.beta;
  if (beta == 0.75F) {
#pragma omp simd
    for (int c = 0; c < p.channels; ++c) {
      const float root = std::sqrt(k + a * squares[c]);
      factors[c] = 1 / (root * std::sqrt(root));
    }
  } else {
#pragma omp simd
    for (int c = 0; c < p.channels; ++c) factors[c] = kernels::quick_power(k + a * squares[c], -beta);
  }
}

void normalise_pixels(const kernels::LrnOperands& shared, int64_t begin, int64_t end) {
  const kernels::LrnOperands p = shared;  // a copy that no store can change
  WindowSums squares(p.channels, p.window.size), spread(p.channels, p.window.size);
  std::vector<float> factor_memory(p.channels);
  float *factors = factor_memory.data(), *square = squares.terms(), *part = spread.terms();
  for (int64_t first = begin * p.channels; first < end * p.channels; first += p.channels) {
    const float* x = static_cast<const float*>(p.x) + first;
    float* result = static_cast<float*>(p.result) + first;
    for (int c = 0; c < p.channels; ++c) square[c] = x[c] * x[c];
    const float* sums = squares.add_up();
    raise_scales(p, sums, factors);
    if (p.dy == nullptr) {
      for (int c = 0; c < p.channels; ++c) result[c] = x[c] * factors[c];
      continue;
    }
    const float* dy = static_cast<const float*>(p.dy) + first;
#pragma omp simd
    for (int c = 0; c < p.channels; ++c) part[c] = dy[c] * x[c] * factors[c] / (p.window.k + p.a * sums[c]);
    const float* parts = spread.add_up();
#pragma omp simd
    for (int c = 0; c < p.channels; ++c) result[c] = dy[c] * factors[c] - 2 * p.a * p.window.beta * x[c] * parts[c];
  }
}

}  // namespace

Task prepare(const LrnOp& lrn, const Operands& operands) {
  const kernels::LrnOperands p = kernel_operands(lrn, operands.op, operands.bound);
  if (p.dtype != DType::kF32) return HostDevice(operands.op).launch("lrn, scalar", kernels::LrnAnyWindow{p});
  return {[p, routine = vectorised<&normalise_pixels>()] {
            parallel_for(p.pixels, int64_t{8} * p.pixels * p.channels,
                         [&](int64_t begin, int64_t end) { routine(p, begin, end); });
          },
          "lrn by pixels"};
}

}  // namespace cortado::cpu
