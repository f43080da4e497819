// The kernel of convolution.cuh that ends in a generated epilogue. This text is compiled at run time, after both.
//
// A block keeps one block of channels. Each warpgroup runs the epilogue on its own tile, while the other multiplies.
// The results go through shared memory, a piece of the tile at a time, so that a thread gets a vector of neighbouring
// channels. A row of the epilogue is one pixel of one plane.
//
// The host also defines kEpilogueChannels, a power of two, and kPrefetches.

constexpr int kPixelPitch = kWarpgroupChannels * sizeof(Element) + kPiecePadding;
constexpr int kPieceRows = kPieceHeight * kTileWidth * kStack;
constexpr int kRowsAtOnce = kWarpgroupThreads / (kEpilogueChannels / kWidth);

struct FusedLaunch {
  FusedConvolutionArguments p;
  Arguments a;
};

struct EpilogueStage {
  const FusedConvolutionArguments& p;
  const Convolver& own;
  const EpilogueThread& thread;

  // The number among all the batch's pixels of a tile's row, or -1 if that lies past the edge.
  __device__ __forceinline__ int pixel_at(Tile tile, unsigned row) const {
    const ConvolutionArguments& c = p.convolution;
    const int plane = tile.plane * kStack + row % kStack;
    const int y = tile.top + row / (kStack * kTileWidth) * c.tiling.row_step;
    const int x = tile.left + row / kStack % kTileWidth * c.tiling.column_step;
    const bool is_real = tile.image < p.images && plane < c.planes && y < c.height && x < c.width;
    return is_real ? ((tile.image * c.planes + plane) * c.height + y) * c.width + x : -1;
  }

  // The epilogue's threads are too few to hide the memory's latency.
  __device__ __forceinline__ void prefetch(Tile tile) const {
    if constexpr (kPrefetches > 0) {
      for (int row = threadIdx.x % kWarpgroupThreads; row < kTileHeight * kTileWidth * kStack;
           row += kWarpgroupThreads) {
        const int pixel = pixel_at(tile, row);
        if (pixel >= 0) EACH(i, kPrefetches) prefetch_channels(p.prefetches[i], p.layout, pixel);
      }
    }
  }

  template <typename Load, typename Apply>
  __device__ __forceinline__ void run(Tile tile, const Convolver::Sums& sums, Load load, Apply apply) const {
    const unsigned piece = own.output_stage() + own.warpgroup * kPieceHeight * kTileWidth * kPixelPitch;
    const unsigned own_sums = piece + threadIdx.x % 4 * 2 * kPixelPitch + own.channel() * sizeof(Element);
    const unsigned own_vectors = piece + thread.block_place * kWidth * sizeof(Element);
    EACH(i, kTileHeight / kPieceHeight) {
      meet_warpgroup(own.warpgroup);  // the piece before has been read
      EACH(row, kPieceHeight) EACH(odd, 2) {
        const float* four = sums + 4 * (i * kPieceHeight + row);
        const float pair[] = {own.finished(four[odd]), own.finished(four[2 + odd])};
        store(&shared_at<Element>(own_sums + (row * kTileWidth + odd) * kPixelPitch), pair);
      }
#pragma unroll 1
      for (int top = 0; top < kPieceRows; top += kUnroll * kRowsAtOnce) {
        const auto row = [&](int u) {
          return static_cast<unsigned>(top + u * kRowsAtOnce) + thread.block_row % unsigned{kRowsAtOnce};
        };
        int pixels[kUnroll];
        EACH(u, kUnroll) {
          pixels[u] = thread.has_work && row(u) < kPieceRows ? pixel_at(tile, i * kPieceRows + row(u)) : -1;
          load(u, max(pixels[u], 0));
        }
        if (top == 0) meet_warpgroup(own.warpgroup);
        EACH(u, kUnroll) {
          const unsigned at = min(row(u), kPieceRows - 1U);
          Pack<Element, kWidth> given;
          ::load(given, &shared_at<Element>(own_vectors + at / kStack * kPixelPitch +
                                            at % kStack * kStackChannels * sizeof(Element)));
          apply(u, max(pixels[u], 0), given, pixels[u] >= 0);
        }
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(kConvolutionThreads, 1) convolve(const GRID_CONSTANT FusedLaunch launch) {
  const Convolver own = Convolver::set_up(launch.p.convolution);
  if (own.only_copies()) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    own.copy();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    // The partial results take the place of the weights and the inputs, which are all multiplied by then.
    const EpilogueThread thread(launch.p.layout, kWidth, threadIdx.x, kConvolvingWarpgroups * kWarpgroupThreads,
                                &shared_at<char>(tile_memory()));
    const EpilogueStage stage{launch.p, own, thread};
    run_epilogue(launch.a, thread, [&](auto load, auto apply) INLINED {
      own.multiply([&](Tile tile) INLINED { stage.prefetch(tile); },
                   [&](int, Tile tile, const Convolver::Sums& sums) INLINED { stage.run(tile, sums, load, apply); });
    });
  }
}
