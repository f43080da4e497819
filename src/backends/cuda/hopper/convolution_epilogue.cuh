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
static_assert(kRowsAtOnce % (kStack * kTileWidth) == 0);

struct FusedLaunch {
  FusedConvolutionArguments p;
  Arguments a;
};

struct EpilogueStage {
  const FusedConvolutionArguments& p;
  const Convolver& own;
  const EpilogueThread& thread;

  // A thread's rows of a tile lie in one column of one plane.
  struct Column {
    int first_pixel, pixel_step;  // among all the batch's
    int real_rows;                // the others lie past the edge
  };
  // The column that starts at a row of the tile, and goes on in steps of kStep.
  template <int kStep>
  __device__ __forceinline__ Column column_from(Tile tile, unsigned row) const {
    constexpr int kLines = kStep / (kStack * kTileWidth);
    const ConvolutionArguments& c = p.convolution;
    const int plane = tile.plane * kStack + row % kStack;
    const int y = tile.top + row / (kStack * kTileWidth) * c.tiling.row_step, y_step = kLines * c.tiling.row_step;
    const int x = tile.left + row / kStack % kTileWidth * c.tiling.column_step;
    const bool is_real = tile.image < p.images && plane < c.planes && y < c.height && x < c.width;
    const int lines_left = c.height - y + y_step - 1;
    return {((tile.image * c.planes + plane) * c.height + y) * c.width + x, y_step * c.width,
            !is_real                 ? 0
            : c.tiling.row_step == 1 ? lines_left / kLines
                                     : lines_left / y_step};
  }

  // The epilogue's threads are too few to hide the memory's latency.
  __device__ __forceinline__ void prefetch(Tile tile) const {
    if constexpr (kPrefetches > 0) {
      const int first = threadIdx.x % kWarpgroupThreads;
      const Column column = column_from<kWarpgroupThreads>(tile, first);
      for (int i = 0; i < column.real_rows && first + i * kWarpgroupThreads < kTileHeight * kTileWidth * kStack; ++i) {
        EACH(input, kPrefetches)
        prefetch_channels(p.prefetches[input], p.layout, column.first_pixel + i * column.pixel_step);
      }
    }
  }

  template <typename Load, typename Apply>
  __device__ __forceinline__ void run(Tile tile, const Convolver::Sums& sums, Load load, Apply apply) const {
    constexpr int kMostRows = (kPieceRows - 1) / kRowsAtOnce + 1;  // of a thread, in a piece
    const unsigned piece = own.output_stage() + own.warpgroup * kPieceHeight * kTileWidth * kPixelPitch;
    const unsigned own_sums = piece + threadIdx.x % 4 * 2 * kPixelPitch + own.channel() * sizeof(Element);
    const unsigned first = thread.block_row % unsigned{kRowsAtOnce};
    const unsigned own_vectors = piece + first / kStack * kPixelPitch +
                                 (first % kStack * kStackChannels + thread.block_place * kWidth) * sizeof(Element);
    EACH(i, kTileHeight / kPieceHeight) {
      meet_warpgroup(own.warpgroup);  // the piece before has been read
      EACH(row, kPieceHeight) EACH(odd, 2) {
        const float* four = sums + 4 * (i * kPieceHeight + row);
        const float pair[] = {own.finished(four[odd]), own.finished(four[2 + odd])};
        store(&shared_at<Element>(own_sums + (row * kTileWidth + odd) * kPixelPitch), pair);
      }
      const Column column = column_from<kRowsAtOnce>(tile, i * kPieceRows + first);
      const int rows = thread.has_work ? min(column.real_rows,
                                             static_cast<int>((kPieceRows + kRowsAtOnce - 1 - first) / kRowsAtOnce))
                                       : 0;
      const auto pixel = [&](int row) { return row < rows ? column.first_pixel + row * column.pixel_step : 0; };
#pragma unroll 1
      for (int top = 0; top < kMostRows; top += kUnroll) {
        EACH(u, kUnroll) load(u, pixel(top + u));
        if (top == 0) meet_warpgroup(own.warpgroup);
        EACH(u, kUnroll) {
          const int row = top + u;
          Pack<Element, kWidth> given;
          ::load(given,
                 &shared_at<Element>(row < rows ? own_vectors + row * (kRowsAtOnce / kStack * kPixelPitch) : piece));
          apply(u, pixel(row), given, row < rows);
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
