// The kernels of convolution.cuh for few tiles with long sums. This text is compiled at run time, after
// output_stage.cuh.

// Each block has one task, and blocks along z share it. They leave their sums as they hold them.
__device__ __forceinline__ float4& partial(const ConvolutionArguments& p, int split, int row) {
  constexpr int kSummingThreads = kConvolvingWarpgroups * kWarpgroupThreads;
  return static_cast<float4*>(
      p.partials)[((split * gridDim.x + blockIdx.x) * kTileHeight + row) * kSummingThreads + threadIdx.x];
}

extern "C" __global__ void __launch_bounds__(kConvolutionThreads, 1)
    convolve(const GRID_CONSTANT ConvolutionArguments p) {
  const Convolver own = Convolver::set_up(p);
  if (own.only_copies()) return own.copy();
  own.multiply([](Tile) {},
               [&](int, Tile, const Convolver::Sums& sums) {
                 EACH(row, kTileHeight) {
                   partial(p, blockIdx.z, row) =
                       make_float4(sums[4 * row], sums[4 * row + 1], sums[4 * row + 2], sums[4 * row + 3]);
                 }
               });
}

// Adds them up in a fixed order.
extern "C" __global__ void __launch_bounds__(kConvolutionThreads, 1) merge(const GRID_CONSTANT ConvolutionArguments p) {
  const Convolver own = Convolver::set_up(p);
  if (own.only_copies()) return;
  Convolver::Sums sums = {};
#pragma unroll 2
  for (int split = 0; split < p.splits; ++split) {
    EACH(row, kTileHeight) {
      const float4 four = partial(p, split, row);
      sums[4 * row] += four.x, sums[4 * row + 1] += four.y, sums[4 * row + 2] += four.z, sums[4 * row + 3] += four.w;
    }
  }
  OutputStage output{own};
  for_each_task(p, own.warpgroup, [&](int a_block, int index) INLINED {
    output.send(a_block, tile_at(p.tiling, index, kTileHeight), sums);
  });
  if (output.is_sender()) await_stored_boxes();
}
