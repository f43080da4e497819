// Convolutions with one filter of any size for each channel. This text is compiled at run time, after arguments.h.
//
// A thread takes kLanes channels of a tile of outputs, and goes through the filter in bands of kBandRows: all its rows
// if they fit into registers, else one. Each input that it loads serves every tap of the band that meets it. Under a
// dilation, a tile's outputs lie that many apart, so that they still share their inputs.
//
// The host defines Element, Result, IS_WEIGHT_GRADIENT, kChannels, kLanes, kSlice, the filter's kRows and kColumns with
// their strides, dilations and offsets in the weights, kHasPlanes, kBandRows, kTileRows, kTileColumns and
// kOutputColumnOffset. Of a tile's inputs, those before kFirstRow and kFirstColumn and those from kEndRow and
// kEndColumn on are padding for every tile.
using namespace cortado::cuda::depthwise;

constexpr int kGroups = kChannels / kLanes;
constexpr int kInputRows = (kTileRows - 1) * kRowStride + kBandRows;
constexpr int kInputColumns = (kTileColumns - 1) * kColumnStride + kColumns;

struct LaneValues {
  float at[kLanes];
};

template <typename T>
__device__ __forceinline__ LaneValues read(const T* from, bool is_inside = true) {
  LaneValues lanes;
  if constexpr (kLanes == 1) {
    T element = {};
    if (is_inside) element = *from;
    lanes.at[0] = widen(element);
  } else {
    Pack<T, kLanes> pack = {};
    if (is_inside) load(pack, from);
    EACH(i, kLanes) lanes.at[i] = lane(pack, i);
  }
  return lanes;
}

template <typename T>
__device__ __forceinline__ void write(T* to, const LaneValues& lanes) {
  if constexpr (kLanes == 1) {
    put(*to, lanes.at[0]);
  } else {
    store(to, lanes.at);
  }
}

__device__ __forceinline__ void add_product(LaneValues& sum, const LaneValues& a, const LaneValues& b) {
  EACH(i, kLanes) sum.at[i] += a.at[i] * b.at[i];
}

__device__ __forceinline__ bool is_within(int position, int size) { return static_cast<unsigned>(position) < size; }

class OutputTile {
 public:
  __device__ __forceinline__ OutputTile(const Arguments& p, unsigned index, int channel) : p_(p), channel_(channel) {
    const unsigned column = take(index, p.columns.tiles), row = take(index, p.rows.tiles);
    left_ = column / kColumnDilation * kColumnDilation * kTileColumns + column % kColumnDilation;
    top_ = row / kRowDilation * kRowDilation * kTileRows + row % kRowDilation;
    plane_ = p.planes.tiles > 1 ? take(index, p.planes.tiles) : 0;
    image_ = index;
  }

  // Calls visit(row, column, address, whether the output exists).
  template <typename Visit>
  __device__ __forceinline__ void for_each_output(Visit visit) const {
    Element* const corner = static_cast<Element*>(p_.output) +
                            (image_ * p_.output_image_offset + plane_ * p_.planes.output_offset + channel_);
    EACH(row, kTileRows) {
      const int y = top_ + row * kRowDilation;
      Element* const line = corner + (y * p_.rows.output_offset + left_ * kOutputColumnOffset);
      EACH(column, kTileColumns) {
        visit(row, column, line + column * kColumnDilation * kOutputColumnOffset,
              y < p_.rows.outputs && left_ + column * kColumnDilation < p_.columns.outputs);
      }
    }
  }

  // Whether a band of the filter meets any input.
  __device__ __forceinline__ bool meets(int plane_tap, int first_row) const {
    return is_within(input_plane(plane_tap), p_.planes.inputs) &&
           (kInputRows > 1 || is_within(input_row(first_row), p_.rows.inputs));
  }

  // Calls visit(row, column, row in the band, column of the filter, input) for each product.
  template <typename Visit>
  __device__ __forceinline__ void for_each_term(int plane_tap, int first_row, Visit visit) const {
    const int left = left_ * kColumnStride - p_.columns.pad;
    const Element* const corner =
        static_cast<const Element*>(p_.input) +
        (image_ * p_.input_image_offset + input_plane(plane_tap) * p_.planes.input_offset + channel_);
    EACH(i, kInputRows) {
      if (i < kFirstRow || i >= kEndRow) continue;
      const int y = input_row(first_row + i);
      const Element* const line = corner + (y * p_.rows.input_offset + left * kChannels);
      // A row outside the image has no columns, which leaves one test for each load.
      const int width = is_within(y, p_.rows.inputs) ? p_.columns.inputs : 0;
      LaneValues inputs[kInputColumns];
      EACH(j, kInputColumns) {
        inputs[j] = read(line + j * kColumnDilation * kChannels, is_within(left + j * kColumnDilation, width));
      }
      EACH(row, kTileRows) {
        const int band_row = i - row * kRowStride;
        if (band_row < 0 || band_row >= kBandRows) continue;
        EACH(tap, kColumns) EACH(column, kTileColumns) {
          const int j = column * kColumnStride + tap;
          if (j >= kFirstColumn && j < kEndColumn) visit(row, column, band_row, tap, inputs[j]);
        }
      }
    }
  }

 private:
  __device__ int input_plane(int tap) const {
    return plane_ * p_.plane_stride - p_.planes.pad + tap * p_.plane_dilation;
  }
  __device__ int input_row(int tap) const { return top_ * kRowStride - p_.rows.pad + tap * kRowDilation; }

  const Arguments& p_;
  int channel_, image_, plane_, top_, left_;
};

#if !IS_WEIGHT_GRADIENT

extern "C" __global__ void pack(const GRID_CONSTANT Arguments p) {
  const int at = blockIdx.x * kThreads + threadIdx.x, tap = at / kChannels;
  admit_successor();
  if (tap >= p.all_taps) return;
  const Element* filter = static_cast<const Element*>(p.weights) + at % kChannels * p.all_taps;
  p.scratch[at] = widen(filter[p.is_turned ? p.all_taps - 1 - tap : tap]);
}

extern "C" __global__ void __launch_bounds__(kThreads, 3) convolve(const GRID_CONSTANT Arguments p) {
  const unsigned index = blockIdx.x * kThreads + threadIdx.x;
  const int channel = index % kGroups * kLanes;
  const OutputTile tile(p, index / kGroups, channel);
  await_inputs();
  if (index / kGroups >= p.tiles) return;

  LaneValues sums[kTileRows][kTileColumns] = {};
#pragma unroll 1
  for (int plane_tap = 0; plane_tap < (kHasPlanes ? p.plane_taps : 1); ++plane_tap) {
#pragma unroll 1
    for (int first_row = 0; first_row < kRows; first_row += kBandRows) {
      if (!tile.meets(plane_tap, first_row)) continue;
      const float* band =
          p.scratch + (p.first_weight + plane_tap * p.plane_weight_offset + first_row * kRowWeightOffset + channel);
      LaneValues weights[kBandRows][kColumns];
      EACH(row, kBandRows) EACH(tap, kColumns) {
        weights[row][tap] = read(band + row * kRowWeightOffset + tap * kColumnWeightOffset);
      }
      tile.for_each_term(plane_tap, first_row,
                         [&](int row, int column, int band_row, int tap, const LaneValues& input) {
                           add_product(sums[row][column], weights[band_row][tap], input);
                         });
    }
  }
  tile.for_each_output([&](int row, int column, Element* to, bool exists) {
    if (exists) write(to, sums[row][column]);
  });
}

#else

// A block takes kSlice groups of channels at one band of the filter, and its workers share a part of the tiles.
extern "C" __global__ void __launch_bounds__(kThreads, 3) sum_tiles(const GRID_CONSTANT Arguments p) {
  constexpr int kWorkers = kThreads / kSlice, kBands = kRows / kBandRows, kBandTaps = kBandRows * kColumns;
  constexpr int kSliceChannels = kSlice * kLanes;
  __shared__ LaneValues shared[kWorkers][kBandTaps][kSlice];
  const int group = blockIdx.x * kSlice + threadIdx.x % kSlice, worker = threadIdx.x / kSlice;
  const int plane_tap = blockIdx.y / kBands, first_row = blockIdx.y % kBands * kBandRows;
  admit_successor();

  if (group < kGroups && worker < kWorkers) {
    LaneValues sums[kBandRows][kColumns] = {};
#pragma unroll 1
    for (int index = blockIdx.z * kWorkers + worker; index < p.tiles; index += p.parts * kWorkers) {
      const OutputTile tile(p, index, group * kLanes);
      if (!tile.meets(plane_tap, first_row)) continue;
      LaneValues dy[kTileRows][kTileColumns];
      tile.for_each_output(
          [&](int row, int column, Element* from, bool exists) { dy[row][column] = read(from, exists); });
      tile.for_each_term(plane_tap, first_row,
                         [&](int row, int column, int band_row, int tap, const LaneValues& input) {
                           add_product(sums[band_row][tap], dy[row][column], input);
                         });
    }
    EACH(tap, kBandTaps) shared[worker][tap][threadIdx.x % kSlice] = sums[tap / kColumns][tap % kColumns];
  }
  __syncthreads();

  for (int i = threadIdx.x; i < kBandTaps * kSliceChannels; i += kThreads) {
    const int tap = i / kSliceChannels, own = i % kSliceChannels, channel = blockIdx.x * kSliceChannels + own;
    if (channel >= kChannels) continue;
    float sum = 0;
    for (int other = 0; other < kWorkers; ++other) sum += shared[other][tap][own / kLanes].at[own % kLanes];
    p.scratch[(blockIdx.z * p.all_taps + blockIdx.y * kBandTaps + tap) * kChannels + channel] = sum;
  }
}

#endif
