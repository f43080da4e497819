// Moves the tiles of the banded kernels between channels-last tensors and planes in shared memory. This text is
// compiled at run time, after band_products.cuh.
//
// All images stand one below the other as sheets, kPeriod rows apart, with zeros between them. Each plane of a volume
// is a sheet, and so is each lattice of a dilation. A tile is a rectangle of that one tall image.
//
// The host also defines kChannels, kImages, kPeriod, and the axes Depth, Rows and Columns with their kInputs, kOutputs,
// kTaps, kPad and kDilation.

constexpr int kTileRows = kStrips * kStripRows, kTileColumns = 8 * kTileRuns;
constexpr int kTilesAcross = (Columns::kOutputs - 1) / (Columns::kDilation * kTileColumns) + 1;

extern __shared__ uint4 shared[];

template <bool kIsInput>
class SharedTile {
 public:
  __device__ static constexpr Planes planes() {
    return kIsInput ? Planes{kStripRows, kTileRows + kBandRows - 1, kInputRuns}
                    : Planes{kStripRows, kTileRows, kTileRuns};
  }
  // The output follows the input.
  __device__ static uint4* plane(int channel) {
    return shared + (kIsInput ? 0 : SharedTile<true>::planes().runs()) + planes().channel_offset(channel);
  }

  // Into registers, where it arrives while the block works on the tile before.
  __device__ __forceinline__ void fetch(const void* tensor, int tile, int plane_tap = 0, int first_row = 0) {
    EACH(i, kPieces) {
      for_each_pixel(Piece(i), tile, plane_tap, first_row, [&](int pixel, int offset, bool exists) INLINED {
        pixels_[i][pixel] = {};
        if (exists) load(pixels_[i][pixel], static_cast<const Element*>(tensor) + offset);
      });
    }
  }

  __device__ __forceinline__ void share() const {
    EACH(i, kPieces) {
      const Piece piece(i);
      if (piece.exists()) EACH(channel, 8) * piece.in_plane(channel) = channel_of(pixels_[i], channel);
    }
  }

  __device__ __forceinline__ static void write(void* tensor, int tile) {
    EACH(i, kPieces) {
      const Piece piece(i);
      if (!piece.exists()) continue;
      uint2 channels[8];
      EACH(channel, 8) channels[channel] = *piece.in_plane(channel);
      for_each_pixel(piece, tile, 0, 0, [&](int pixel, int offset, bool exists) INLINED {
        if (exists) *reinterpret_cast<uint4*>(static_cast<Element*>(tensor) + offset) = pixel_of(channels, pixel);
      });
    }
  }

 private:
  static constexpr int kPieces = SharedTile::planes().pieces_of_thread();

  struct Piece {
    int row, column, channel;

    __device__ explicit Piece(int i) {
      constexpr unsigned kAcross = planes().row_runs * 8 / kPiecePixels;
      const unsigned index = i * kBlockThreads + threadIdx.x;
      row = index / 2 / kAcross, column = index / 2 % kAcross * kPiecePixels, channel = index % 2 * 8;
    }
    __device__ bool exists() const { return row < planes().rows; }
    __device__ uint2* in_plane(int own) const {
      return reinterpret_cast<uint2*>(plane(channel) + planes().channel_offset(own) + planes().row_offset(row)) +
             column / kPiecePixels;
    }
  };

  template <typename Visit>
  __device__ __forceinline__ static void for_each_pixel(const Piece& piece, unsigned tile, int plane_tap, int first_row,
                                                        Visit visit) {
    constexpr unsigned kPlanes = kIsInput ? Depth::kInputs : Depth::kOutputs;
    constexpr unsigned kHeight = kIsInput ? Rows::kInputs : Rows::kOutputs;
    constexpr unsigned kWidth = kIsInput ? Columns::kInputs : Columns::kOutputs;
    constexpr int kAbove = kIsInput ? Rows::kPad / Rows::kDilation : 0;
    constexpr int kNeededColumns = kTileColumns + (kIsInput ? Columns::kTaps - 1 : 0);

    // One period more keeps the padding above the first sheet from being negative.
    unsigned index = tile / kTilesAcross * kTileRows + piece.row + first_row + (kPeriod - kAbove);
    unsigned y = take(index, kPeriod) * Rows::kDilation;
    index -= 1;
    const unsigned x = (tile % kTilesAcross * kTileColumns + piece.column) * Columns::kDilation +
                       take(index, Columns::kDilation) - (kIsInput ? Columns::kPad : 0);
    y += take(index, Rows::kDilation);
    const unsigned z = take(index, Depth::kOutputs) + (kIsInput ? plane_tap * Depth::kDilation - Depth::kPad : 0);
    const unsigned channel = blockIdx.x * kSlice + piece.channel;

    const bool has_row = piece.exists() && index < kImages && z < kPlanes && y < kHeight && channel < kChannels;
    const unsigned first = (((index * kPlanes + z) * kHeight + y) * kWidth + x) * kChannels + channel;
    EACH(pixel, kPiecePixels) {
      visit(pixel, static_cast<int>(first + pixel * Columns::kDilation * kChannels),
            has_row && x + pixel * Columns::kDilation < kWidth && piece.column + pixel < kNeededColumns);
    }
  }

  Pack<Element, 8> pixels_[kPieces][kPiecePixels];
};

typedef SharedTile<true> InputTile;
typedef SharedTile<false> OutputTile;
