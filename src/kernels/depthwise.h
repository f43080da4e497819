#pragma once

#include "kernels/grid.h"

// Convolutions with one K x K filter for each channel, at stride S. A worker keeps the filters of V channels in
// registers, and takes every `workers`-th tile of the images. It loads all that a tile needs before it computes, so
// that many loads are in flight.
namespace cortado::kernels {

struct DepthwiseOperands {
  Images x, y;  // or their gradients
  void* w = nullptr;
  int pad_h = 0, pad_w = 0;
};

// The size of a tile in y, which the registers limit. Seven rows divide the sizes of ImageNet's feature maps.
template <typename Element, int kKernel, int kStride>
struct DepthwiseShape {
  using T = Element;
  static constexpr int K = kKernel, S = kStride;
  static constexpr int V = K == 3 ? 4 : 2;
  static constexpr int kRows = S == 1 ? (K == 3 && sizeof(T) == 2 ? 7 : 4) : (K == 3 && sizeof(T) == 2 ? 4 : 2);
  static constexpr int kColumns = S == 1 ? 2 : 1;
};

class Tiles {
 public:
  Tiles(int images, int rows, int columns) : count_(images * rows * columns), rows_(rows), columns_(columns) {}
  CORTADO_HOST_DEVICE uint32_t count() const { return count_; }
  CORTADO_HOST_DEVICE Cell at(uint32_t index, int group) const {
    Cell tile;
    tile.group = group;
    tile.column = columns_.take_remainder(index);
    tile.row = rows_.take_remainder(index);
    tile.image = static_cast<int>(index);
    return tile;
  }

 private:
  uint32_t count_;
  Divider rows_, columns_;
};

template <typename T, int V, int kRows, int kColumns>
struct Pixels {
  Stored<T, V> stored[kRows][kColumns];

  CORTADO_HOST_DEVICE explicit Pixels(const Patch<T, V>& patch) {
    CORTADO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      CORTADO_UNROLL
      for (int column = 0; column < kColumns; ++column) stored[row][column] = patch.read(row, column);
    }
  }
  CORTADO_HOST_DEVICE Floats<V> at(int row, int column) const { return unpack<T, V>(stored[row][column]); }
};

// The pixels of x that a tile of y reads.
template <typename D>
CORTADO_HOST_DEVICE auto pixels_under(const DepthwiseOperands& p, const Cell& tile) {
  return Pixels<typename D::T, D::V, (D::kRows - 1) * D::S + D::K, (D::kColumns - 1) * D::S + D::K>(
      {p.x, tile.image, tile.row * D::kRows * D::S - p.pad_h, tile.column * D::kColumns * D::S - p.pad_w, tile.group});
}

template <typename D>
Tiles tiles_of_y(const DepthwiseOperands& p) {
  return {p.y.count, divide_up(p.y.height, D::kRows), divide_up(p.y.width, D::kColumns)};
}

template <int V>
CORTADO_HOST_DEVICE void add_product(Floats<V>& sum, const Floats<V>& a, const Floats<V>& b) {
  CORTADO_UNROLL
  for (int i = 0; i < V; ++i) sum[i] += a[i] * b[i];
}

// The filters of V channels follow each other in memory, and are turned into a vector for each tap.
template <typename T, int V, int K>
struct Filters {
  Floats<V> taps[K * K];

  CORTADO_HOST_DEVICE Filters(const void* weights, int group) {
    CORTADO_UNROLL
    for (int piece = 0; piece < K * K; ++piece) {
      const Floats<V> numbers =
          unpack<T, V>(load_bits<Stored<T, V>>(static_cast<const T*>(weights) + (group * K * K + piece) * V));
      CORTADO_UNROLL
      for (int i = 0; i < V; ++i) taps[(piece * V + i) % (K * K)][(piece * V + i) / (K * K)] = numbers[i];
    }
  }
};

template <typename D>
struct DepthwiseForward {
  using T = typename D::T;
  static constexpr int V = D::V, K = D::K, S = D::S;
  DepthwiseOperands p;
  Tiles tiles = tiles_of_y<D>(p);
  int workers = 1;

  Grid grid() const { return {1, 1, workers, p.x.channels / V}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const Filters<T, V, K> filters(p.w, cell.group);
    for (uint32_t index = cell.column; index < tiles.count(); index += workers) {
      const Cell tile = tiles.at(index, cell.group);
      const auto x = pixels_under<D>(p, tile);
      const Patch<T, V> y(p.y, tile.image, tile.row * D::kRows, tile.column * D::kColumns, tile.group);
      CORTADO_UNROLL
      for (int place = 0; place < D::kRows * D::kColumns; ++place) {
        const int row = place / D::kColumns, column = place % D::kColumns;
        Floats<V> sum = splat<V>(0);
        CORTADO_UNROLL
        for (int tap = 0; tap < K * K; ++tap) {
          add_product(sum, filters.taps[tap], x.at(row * S + tap / K, column * S + tap % K));
        }
        y.write(row, column, pack<T, V>(sum));
      }
    }
  }
};

// A tile is the S x S blocks of the padded x at the top left of a tile of y's windows, as in SpreadFixedWindow.
template <typename D>
struct DepthwiseDataGradient {
  using T = typename D::T;
  static constexpr int V = D::V, K = D::K, S = D::S;
  static constexpr int kRows = D::kRows * S, kColumns = D::kColumns * S;
  DepthwiseOperands p;
  Tiles tiles = {p.x.count, divide_up(p.x.height + p.pad_h % S, kRows), divide_up(p.x.width + p.pad_w % S, kColumns)};
  int workers = 1;

  Grid grid() const { return {1, 1, workers, p.x.channels / V}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    constexpr int kEarlier = (K - 1) / S;  // windows above or to the left that reach into a block
    const Filters<T, V, K> filters(p.w, cell.group);
    for (uint32_t index = cell.column; index < tiles.count(); index += workers) {
      const Cell tile = tiles.at(index, cell.group);
      const int top = tile.row * D::kRows + p.pad_h / S, left = tile.column * D::kColumns + p.pad_w / S;
      const Pixels<T, V, D::kRows + kEarlier, D::kColumns + kEarlier> dy(
          {p.y, tile.image, top - kEarlier, left - kEarlier, tile.group});
      const Patch<T, V> dx(p.x, tile.image, top * S - p.pad_h, left * S - p.pad_w, tile.group);
      CORTADO_UNROLL
      for (int place = 0; place < kRows * kColumns; ++place) {
        const int row = place / kColumns, column = place % kColumns;
        Floats<V> sum = splat<V>(0);
        CORTADO_UNROLL
        for (int tap = 0; tap < K * K; ++tap) {
          const int down = row + kEarlier * S - tap / K, right = column + kEarlier * S - tap % K;
          if (down >= 0 && right >= 0 && down % S == 0 && right % S == 0) {
            add_product(sum, filters.taps[tap], dy.at(down / S, right / S));
          }
        }
        dx.write(row, column, pack<T, V>(sum));
      }
    }
  }
};

// The weight gradient takes two block kernels. A block kernel has blocks() blocks of kThreads threads, which share
// kSharedFloats numbers. All threads of a block finish share() before any starts finish().

// Each block sums some of the tiles for a slice of the channels, into partials[part][tap][lane][group].
template <typename D>
struct DepthwiseWeightPartials {
  using T = typename D::T;
  static constexpr int V = D::V, K = D::K, S = D::S;
  static constexpr int kThreads = 128, kSums = K * K * V, kSharedFloats = kThreads * kSums;
  DepthwiseOperands p;
  float* partials = nullptr;
  Tiles tiles = tiles_of_y<D>(p);
  int groups = p.x.channels / V;
  int slice = slice_for(groups), slices = divide_up(groups, slice), workers = kThreads / slice;  // of a block
  int parts = 1;

  // The widest slice that leaves few threads idle.
  static int slice_for(int groups) {
    for (int slice = groups <= kThreads / 2 ? groups : 32; slice > 4; slice = (slice - 1) / 4 * 4) {
      if (int64_t{groups} * (kThreads / slice) * 6 >= int64_t{divide_up(groups, slice)} * kThreads * 5) return slice;
    }
    return least(groups, 4);
  }

  int blocks() const { return parts * slices; }
  CORTADO_HOST_DEVICE void share(int block, int thread, float* shared) const {
    const int group = block % slices * slice + thread % slice, worker = thread / slice;
    if (group >= groups || worker >= workers) return;
    Floats<V> sums[K * K] = {};
    for (uint32_t index = block / slices * workers + worker; index < tiles.count(); index += parts * workers) {
      const Cell tile = tiles.at(index, group);
      const auto x = pixels_under<D>(p, tile);
      const Pixels<T, V, D::kRows, D::kColumns> dy(
          {p.y, tile.image, tile.row * D::kRows, tile.column * D::kColumns, group});
      CORTADO_UNROLL
      for (int place = 0; place < D::kRows * D::kColumns; ++place) {
        const int row = place / D::kColumns, column = place % D::kColumns;
        CORTADO_UNROLL
        for (int tap = 0; tap < K * K; ++tap) {
          add_product(sums[tap], dy.at(row, column), x.at(row * S + tap / K, column * S + tap % K));
        }
      }
    }
    CORTADO_UNROLL
    for (int i = 0; i < kSums; ++i) shared[i * kThreads + thread] = sums[i / V][i % V];
  }
  CORTADO_HOST_DEVICE void finish(int block, int thread, const float* shared) const {
    const int group = block % slices * slice + thread % slice, worker = thread / slice;
    if (group >= groups || worker >= workers) return;
    for (int i = worker; i < kSums; i += workers) {
      float sum = 0;
      for (int other = 0; other < workers; ++other) sum += shared[i * kThreads + other * slice + thread % slice];
      partials[(block / slices * kSums + i) * groups + group] = sum;
    }
  }
};

// Each block adds up all parts of a few weights.
struct DepthwiseWeightTotals {
  static constexpr int kThreads = 256, kSharedFloats = kThreads, kWeights = 8, kAdders = kThreads / kWeights;
  const float* partials = nullptr;
  void* w = nullptr;
  DType dtype = DType::kF32;
  int parts = 0, taps = 0, lanes = 0, groups = 0;

  CORTADO_HOST_DEVICE int count() const { return taps * lanes * groups; }
  int blocks() const { return divide_up(count(), kWeights); }
  CORTADO_HOST_DEVICE void share(int block, int thread, float* shared) const {
    const int index = least(block * kWeights + thread % kWeights, count() - 1);
    float sum = 0;
    for (int part = thread / kWeights; part < parts; part += kAdders) sum += partials[part * count() + index];
    shared[thread] = sum;
  }
  CORTADO_HOST_DEVICE void finish(int block, int thread, const float* shared) const {
    const int index = block * kWeights + thread;
    if (thread >= kWeights || index >= count()) return;
    float sum = 0;
    for (int adder = 0; adder < kAdders; ++adder) sum += shared[adder * kWeights + thread];
    const int channel = index % groups * lanes + index / groups % lanes, tap = index / groups / lanes;
    store_any(w, dtype, channel * taps + tap, sum);
  }
};

}  // namespace cortado::kernels
