#include "ir/narrow_groups.h"

namespace cortado {

bool has_narrow_groups(const Target& target, const Shape& weights, const ConvolutionGeometry& geometry) {
  constexpr int64_t kLargestFilter = 11, kMostTaps = 49, kLargestStride = 2;
  // Cards that are too old for the kernels have fp16, but not these.
  const bool has_kernels = target.gpu && (target.precision == Precision::kTf32 || target.precision == Precision::kBf16);
  const int64_t groups = geometry.groups, depth = weights[1], filters = weights[0] / groups;
  const int64_t taps = weights.count(2, weights.rank());
  const bool is_narrow = groups > 1 && depth >= 8 && depth <= 32 && filters >= 8 && filters <= 64;
  const bool fills_vectors = depth * groups % 8 == 0 && weights[0] % 8 == 0 && depth % 2 == 0 && filters % 2 == 0;
  // A 1 x 1 filter with zeros between its groups is one product, which up to this size waits for memory.
  constexpr int64_t kMostProductsOfElement = 400;
  const bool is_cheap_product = taps == 1 && groups * depth * filters <= kMostProductsOfElement * (depth + filters);
  if (!has_kernels || !is_narrow || !fills_vectors || weights.rank() > 5 || is_cheap_product || taps > kMostTaps)
    return false;
  for (int i = 0; i < weights.rank() - 2; ++i) {
    const int64_t kernel = weights[2 + i], stride = geometry.stride[i];
    if (kernel > kLargestFilter || stride > kernel || stride > kLargestStride ||
        geometry.dilation[i] > (stride > 1 ? 1 : kLargestNarrowDilation)) {
      return false;
    }
  }
  return true;
}

}  // namespace cortado
