// How the banded kernels use shared memory. NVRTC reads it too, so it includes nothing.
#pragma once

namespace cortado::cuda::depthwise::banded {

constexpr int kSlice = 16;  // channels of a block, each of which is one warp's
constexpr int kBlockThreads = 32 * kSlice;
constexpr int kStrips = 16;      // of a tile, each of which is one row of a tensor core's matrix
constexpr int kPiecePixels = 4;  // that a thread moves at once, with eight channels

// A tile as one plane for each channel. Offsets count runs, which are eight neighbours in a row, or 16 bytes.
struct Planes {
  int strip_rows, rows, row_runs;

  // Strips start an odd number of runs apart, so that eight of them lie in different banks.
  constexpr int strip_offset() const { return strip_rows * row_runs | 1; }
  constexpr int row_offset(int row) const { return row / strip_rows * strip_offset() + row % strip_rows * row_runs; }
  // The second eight channels are moved at the same time as the first, so they take the other half of the banks.
  constexpr int channel_offset(int channel) const { return channel * row_offset(rows) + channel / 8 * 4; }
  constexpr int runs() const { return channel_offset(kSlice); }
  constexpr int pieces() const { return rows * row_runs * 8 / kPiecePixels * kSlice / 8; }
  constexpr int pieces_of_thread() const { return (pieces() + kBlockThreads - 1) / kBlockThreads; }
};

// Along an axis on which runs have this size, how many runs of inputs a run of outputs reads.
constexpr int span_of(int taps, int size = 8) { return (taps + 2 * size - 2) / size; }
// A row of the filter is kept as words of two neighbours. One starts at each tap, one before them, and one is zero.
constexpr int words_of(int taps) { return taps + 2; }

}  // namespace cortado::cuda::depthwise::banded
