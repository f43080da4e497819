#pragma once

#include <cmath>

#include "backends/cpu/tasks.h"
#include "backends/cpu/vectors.h"
#include "kernels/host_math.h"
#include "kernels/plain_convolution.h"

// Cortado's own kernels for the forward convolutions that ir/direct_method.h names. They take no scratch memory.
namespace cortado::cpu {

// What follows the bias.
struct ConvolutionEnd {
  const float* residual = nullptr;  // laid out like y
  Bounds bounds;
  bool swish = false;

  bool does_nothing() const { return residual == nullptr && bounds == Bounds{} && !swish; }

  // For the sums that go to y[offset] and on. NaN stays NaN.
  template <typename Vector>
  void apply(Vector& sums, int64_t offset) const {
    if (residual != nullptr) {
      Vector other;
      load_vector(other, residual + offset);
      sums += other;
    }
    const Vector low = bounds.low - Vector{}, high = bounds.high - Vector{};
    sums = sums > high ? high : sums;
    sums = sums < low ? low : sums;
  }

  // What follows apply(), for a run of y that is stored. It takes more registers than the sums leave.
  void activate(float* y, int64_t count) const {
    if (!swish) return;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) y[i] *= kernels::host_math::sigmoid(y[i]);
  }
};

Task prepare_direct_convolution(const kernels::ConvolutionOperands& p, bool row_major_weights, ConvolutionEnd end);
Task prepare_depthwise_convolution(const kernels::ConvolutionOperands& p, ConvolutionEnd end);

}  // namespace cortado::cpu
