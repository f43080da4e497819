// This text is compiled at run time, after convolution.cuh.

// Sends a warpgroup's results out, some rows at a time. Each warp holds only 16 channels of a pixel, so stores from
// registers would come in scraps.
struct OutputStage {
  const Convolver& own;
  int turn = 0;

  __device__ bool is_sender() const { return threadIdx.x % kWarpgroupThreads == 0; }

  __device__ __forceinline__ void send(int a_block, Tile tile, const Convolver::Sums& sums) {
    constexpr int kRowBytes = kTileWidth * kStackPixelBytes, kBoxBytes = kPieceHeight * kRowBytes;
    const int channel = own.channel();
    EACH(i, kTileHeight / kPieceHeight) {
      const unsigned piece = own.output_stage() + (own.warpgroup * kPiecesPerWarpgroup + turn) * kPieceBytes;
      turn = (turn + 1) % kPiecesPerWarpgroup;
      EACH(row, kPieceHeight) EACH(odd, 2) {
        const float* four = sums + 4 * (i * kPieceHeight + row);
        const float pair[] = {own.finished(four[odd]), own.finished(four[2 + odd])};
        const unsigned place =
            swizzled<kStackPixelBytes>(threadIdx.x % 4 * 2 + odd, channel % kStackBoxChannels * sizeof(Element));
        store(&shared_at<Element>(piece + channel / kStackBoxChannels * kBoxBytes + row * kRowBytes + place), pair);
      }
      publish_shared_writes();
      if (is_sender()) await_stored_boxes();  // which frees the next piece
      meet_warpgroup(own.warpgroup);
      if (!is_sender()) continue;
      EACH(box, kStackBoxes) {
        const int first = box * kStackBoxChannels;
        const Tile corner = {tile.image, tile.top + i * kPieceHeight * own.p.tiling.row_step, tile.left,
                             tile.plane * kStack + first / kStackChannels};
        store_box(own.p.output, a_block * kWarpgroupChannels + first % kStackChannels, corner, piece + box * kBoxBytes);
      }
    }
  }
};
