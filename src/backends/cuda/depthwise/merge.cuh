// The last step of a depthwise weight gradient. This text is compiled at run time, after the kernels of the first.
#if IS_WEIGHT_GRADIENT

// Adds up the parts in a fixed order.
extern "C" __global__ void merge(const GRID_CONSTANT Arguments p) {
  __shared__ float shares[kMergeLanes][kMergedWeights];
  const int own = threadIdx.x % kMergedWeights, share = threadIdx.x / kMergedWeights;
  const int at = blockIdx.x * kMergedWeights + own, count = p.all_taps * kChannels;
  await_inputs();
  if (at < count) shares[share][own] = merge_column<Sum>(p.scratch, at, count, share, kMergeLanes, p.parts);
  __syncthreads();
  if (at >= count || share > 0) return;
  put(static_cast<Result*>(p.weights)[at % kChannels * p.all_taps + at / kChannels],
      merge_column<Sum>(shares[0], own, kMergedWeights, 0, 1, kMergeLanes));
}

#endif
