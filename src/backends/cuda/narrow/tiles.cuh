// Where the tiles, the terms and the weights of layout.h lie. This text is compiled at run time, after
// instructions.cuh.
//
// The host defines kIsTurned for a data gradient, line(axis) for the planes, the rows and the columns, channels(is
// input), a tile's kStrips, the kRuns of a slice, a band's kSlices, kWarpRows, kThreads and kStages.

template <bool kIsInput>
__device__ constexpr Side side(int axis) {
  return kIsInput ? line(axis).input : line(axis).output;
}

constexpr int kRowTaps = line(1).taps, kRowStride = line(1).stride;
constexpr int kWarpInputRows = (kWarpRows - 1) * kRowStride + kRowTaps;
// The pixels in a row of the tile. Lines take them without regard to where a plane or a strip ends.
constexpr int kRowPixels = kStrips * side<false>(0).extent * side<false>(2).extent;
constexpr int kLines = (kRowPixels + kLinePixels - 1) / kLinePixels;

// These count vectors. A box is [row][strip][plane][column][vector], and has whole periods of its swizzle in a row.
template <bool kIsInput>
constexpr int kRowPitch = side<kIsInput>(1).pitch* channels(kIsInput).vectors;
template <bool kIsInput>
constexpr int kBox = side<kIsInput>(1).extent* kRowPitch<kIsInput>;

// A copy that parts the vectors of a sector fetches it twice. So they stay together, and are only shuffled.
template <bool kIsInput>
__device__ __forceinline__ int place_of(int pixel, int vector) {
  const unsigned place = pixel * channels(kIsInput).vectors + vector;
  return place ^ place / 8 % channels(kIsInput).swizzle();
}

// Of an input's column in its box. Those that a tap meets lie side by side.
__device__ __forceinline__ int column_place(unsigned column) {
  constexpr int kStride = line(2).stride;
  return column % kStride * ((side<true>(2).extent + kStride - 1) / kStride) + column / kStride;
}

// The first input that a pixel of a row meets. A pixel past the end stands for the last.
__device__ __forceinline__ int corner_of(unsigned pixel) {
  pixel = min(pixel, kRowPixels - 1U);
  const int column = take(pixel, side<false>(2).extent), plane = take(pixel, side<false>(0).extent);
  return column + plane * line(0).stride * side<true>(0).pitch + pixel * channels(true).strip_pitch;
}

// One vector of a chunk, at one plane and one column of the filter. All the filter's rows share its loads.
struct Term {
  static constexpr unsigned kCount = line(0).taps * line(2).taps * channels(true).vectors;
  bool exists;
  int vector, column, plane;

  __device__ __forceinline__ explicit Term(unsigned index) : exists(index < kCount) {
    index = min(index, kCount - 1);
    vector = take(index, channels(true).vectors), column = take(index, line(2).taps), plane = index;
  }
  // For an output whose first input is this pixel of the box.
  __device__ int place(int corner) const {
    return place_of<true>(corner + column_place(column) + plane * side<true>(0).pitch, vector);
  }
};

// Of the vector in which a band starts.
template <bool kIsInput>
__device__ __forceinline__ unsigned first_channel(int band) {
  return band * channels(kIsInput).band / kVector * kVector;
}

// -1 if the channels do not meet in this band, or the phase has no such tap.
__device__ __forceinline__ int weight_at(int band, unsigned input, unsigned output, Term term, int row,
                                         unsigned phase = 0) {
  const int taps[] = {term.plane, row, term.column};
  bool exists = term.exists && output < channels(false).all && output / channels(false).band == band &&
                output / channels(false).group == input / channels(true).group;
  int tap = 0, pitch = 1;
  EACH(from_end, 3) {
    const Line own = line(2 - from_end);
    const int step = taps[2 - from_end];
    const int digit = kIsTurned ? (own.taps - 1 - step) * own.phases + take(phase, own.phases) : step;
    exists = exists && digit < own.all_taps;
    tap += digit * pitch;
    pitch *= own.all_taps;
  }
  constexpr int kDepth = channels(!kIsTurned).group;
  const unsigned filter = kIsTurned ? input : output, channel = kIsTurned ? output : input;
  return exists && phase == 0 ? (filter * pitch + tap) * kDepth + channel % kDepth : -1;
}

// Some pixels of a tensor that lie one below the other in a box.
template <bool kIsInput>
struct Column {
  static constexpr int kStep = line(1).lattices * (kIsInput ? 1 : line(1).phases);
  unsigned first, top;
  bool exists;

  __device__ bool has(int row) const { return exists && top + row * kStep < side<kIsInput>(1).size; }
  __device__ unsigned offset(int row) const {
    return first + row * static_cast<unsigned>(kStep) * side<kIsInput>(2).size * channels(kIsInput).all;
  }
};

class PixelTile {
 public:
  __device__ __forceinline__ explicit PixelTile(unsigned index) {
    EACH(from_end, 3) corner_[2 - from_end] = take(index, line(2 - from_end).tiles) * side<false>(2 - from_end).extent;
    strip_ = index * kStrips;
  }

  // `pixel` counts the columns, the planes and the strips of the box.
  template <bool kIsInput>
  __device__ __forceinline__ Column<kIsInput> column_at(const Arguments& p, unsigned pixel, int row, unsigned channel,
                                                        unsigned phase = 0) const {
    const int column = take(pixel, side<kIsInput>(2).extent), plane = take(pixel, side<kIsInput>(0).extent);
    const int at[] = {plane, row, column};
    Column<kIsInput> result{channel, 0, pixel < kStrips && channel < channels(kIsInput).all};
    unsigned strip = strip_ + pixel, pitch = channels(kIsInput).all;
    EACH(from_end, 3) {
      const int axis = 2 - from_end;
      const Line own = line(axis);
      const int steps = kIsInput ? corner_[axis] * own.stride + at[axis]
                                 : (corner_[axis] + at[axis]) * own.phases + take(phase, own.phases);
      const unsigned position = side<kIsInput>(axis).origin + take(strip, own.lattices) + steps * own.lattices;
      if (axis == 1) result.top = position;
      if (axis != 1) result.exists = result.exists && position < side<kIsInput>(axis).size;
      result.first += position * pitch;
      pitch *= side<kIsInput>(axis).size;
    }
    result.first += strip * pitch;
    result.exists = result.exists && strip < p.images && phase == 0;
    return result;
  }

  // A thread goes down some rows, which leaves little to work out for each copy.
  template <bool kIsInput>
  __device__ __forceinline__ void fetch(const Arguments& p, int box, unsigned channel) const {
    constexpr int kVectors = channels(kIsInput).vectors, kHeight = side<kIsInput>(1).extent;
    constexpr int kPixels = kStrips * side<kIsInput>(0).extent * side<kIsInput>(2).extent;
    constexpr int kShares = kPixels * kVectors < kThreads ? kThreads / (kPixels * kVectors) : 1;
    constexpr int kRows = (kHeight + kShares - 1) / kShares;
    const Element* const tensor = static_cast<const Element*>(kIsInput ? p.input : p.output);
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < (kHeight + kRows - 1) / kRows * kPixels * kVectors; index += kThreads) {
      unsigned rest = index;
      const int vector = take(rest, kVectors);
      unsigned pixel = take(rest, kPixels);
      const int top = rest * kRows;
      const Column<kIsInput> from = column_at<kIsInput>(p, pixel, top, channel + vector * kVector);
      const int column = take(pixel, side<kIsInput>(2).extent), plane = take(pixel, side<kIsInput>(0).extent);
      const int line = plane * side<kIsInput>(0).pitch + pixel * channels(kIsInput).strip_pitch;
      const int to = box + place_of<kIsInput>(line + (kIsInput ? column_place(column) : column), vector);
      EACH(row, kRows) {
        if (kHeight % kRows != 0 && top + row >= kHeight) break;
        copy_vector(to + (top + row) * kRowPitch<kIsInput>, tensor + from.offset(row), from.has(row));
      }
    }
  }

 private:
  int corner_[3];
  unsigned strip_;
};

// Calls fetch(turn, stage) some turns before work(turn, stage). The blocks along y share the tiles.
template <int kTurnsOfTile, typename Fetch, typename Work>
__device__ __forceinline__ void take_turns(const Arguments& p, Fetch fetch, Work work) {
  const int turns = ((p.tiles - 1 - blockIdx.y) / p.parts + 1) * kTurnsOfTile;
#pragma unroll 1
  for (int turn = 1 - kStages; turn < turns; ++turn) {
    await_copies<kStages - 2>();
    __syncthreads();
    const unsigned ahead = turn + kStages - 1;
    if (ahead < turns) fetch(ahead, ahead % kStages);
    end_copies();
    if (turn >= 0) work(static_cast<unsigned>(turn), static_cast<unsigned>(turn) % kStages);
  }
}
