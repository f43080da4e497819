#include <algorithm>
#include <utility>
#include <vector>

#include "backends/cpu/forward_convolution.h"
#include "backends/cpu/parallel.h"

// A thread takes a block of pixels and a few vectors of filters. It transposes a piece of those filters into a panel,
// which stays in the cache while tiles of pixels are multiplied with it. So weights are read once and where they lie,
// which at a small batch is much of the work. The next piece is fetched meanwhile.
namespace cortado::cpu {
namespace {

using kernels::divide_up;

constexpr int kTilePixels = 6, kBlockPixels = 792, kPanelTerms = 288, kLineFloats = 16;
constexpr float kZeros[kPanelTerms] = {};

// AVX-512 has 32 registers, and the others may have 16.
constexpr int panel_vectors(int lanes) { return lanes == 16 ? 4 : 2; }

void prefetch(const float* values, int count) {
  for (int i = 0; i < count; i += kLineFloats) __builtin_prefetch(values + i, 0, 2);
}

// Quicker than a call of memcpy.
template <int kStep>
void copy_few(const float* from, int count, float* to) {
  if constexpr (kStep > 1) {
    if (count < kStep) return copy_few<kStep / 2>(from, count, to);
  }
  for (int i = 0; i < count; i += kStep) {
    const int at = std::min(i, count - kStep);
    std::memcpy(to + at, from + at, kStep * sizeof(float));
  }
}

// What a pixel of y reads of x.
struct Window {
  int64_t start = 0;              // of its first tap, which may lie outside
  uint64_t inside = ~uint64_t{};  // a bit for each tap
};

struct Problem {
  kernels::ConvolutionOperands p;
  bool row_major_weights;
  ConvolutionEnd end;
  int depth = p.x_channels / p.groups, filters = p.y_channels / p.groups;
  int64_t pixels = int64_t{p.images} * p.y_places;
  int lanes = vector_lanes(), vectors = divide_up(filters, lanes);  // of a group
  int panels = divide_up(vectors, panel_vectors(lanes));
  int piece_depth = 0;
  // Of a row of the filter, whose inputs lie side by side where a piece has all channels.
  int joined_taps = 1;
  int64_t blocks = 0;
  std::vector<int64_t> tap_offsets;
  std::vector<std::vector<Window>> windows;  // by axis and place; a pixel's window combines one of each axis

  Problem(const kernels::ConvolutionOperands& operands, bool row_major, ConvolutionEnd last)
      : p(operands), row_major_weights(row_major), end(last) {
    const int most = kPanelTerms / p.taps;
    piece_depth = most >= depth ? depth : most >= kLineFloats ? most / kLineFloats * kLineFloats : most;
    const auto& columns = p.axes[p.rank - 1];
    if (piece_depth == p.x_channels && columns.dilation == 1) joined_taps = columns.kernel;
    divide_work();
    locate_taps();
  }

  int64_t tasks() const { return blocks * p.groups * panels; }
  int first_filter(int64_t panel) const {
    return std::min(static_cast<int>(vectors * panel / panels) * lanes, filters);
  }

  // Each block transposes the weights anew, and narrow panels are slower, so work is divided only as far as the caches
  // and the threads ask.
  void divide_work() {
    constexpr int64_t kTasksPerThread = 6, kAmplePixels = 192, kLeastPixels = 4 * kTilePixels;
    const int64_t threads = thread_count();
    const auto is_uneven = [&] { return tasks() < kTasksPerThread * threads && tasks() % threads != 0; };
    blocks = (pixels + kBlockPixels - 1) / kBlockPixels;
    while (threads > 1 && tasks() < kTasksPerThread * threads && pixels / (blocks + 1) >= kAmplePixels) ++blocks;
    while (is_uneven() && panels < vectors / 2) ++panels;
    while (is_uneven() && pixels / (blocks + 1) >= kLeastPixels) ++blocks;
  }

  void locate_taps() {
    tap_offsets.resize(p.taps);
    windows.resize(p.rank);
    int64_t pitch = p.x_channels;
    for (int i = p.rank - 1, inner_taps = 1; i >= 0; pitch *= p.axes[i].x, inner_taps *= p.axes[i].kernel, --i) {
      const auto& axis = p.axes[i];
      const auto shift = [&](int tap) { return int64_t{tap / inner_taps % axis.kernel} * axis.dilation; };
      for (int tap = 0; tap < p.taps; ++tap) tap_offsets[tap] += shift(tap) * pitch;
      for (int64_t place = 0; place < axis.y; ++place) {
        const int64_t first = place * axis.stride - axis.pad;
        Window& window = windows[i].emplace_back(Window{first * pitch});
        for (int tap = 0; tap < p.taps; ++tap) {
          if (first + shift(tap) < 0 || first + shift(tap) >= axis.x) window.inside &= ~(uint64_t{1} << tap);
        }
      }
    }
  }

  void find_windows(int64_t first, int count, Window* found) const {
    const std::vector<Window>& columns = windows.back();
    for (int64_t pixel = first; pixel < first + count;) {
      Window row = {pixel / p.y_places * p.x_places * p.x_channels};
      int64_t place = pixel / std::ssize(columns);
      for (int i = p.rank - 2; i >= 0; place /= p.axes[i].y, --i) {
        const Window& own = windows[i][place % p.axes[i].y];
        row = {row.start + own.start, row.inside & own.inside};
      }
      for (size_t column = pixel % columns.size(); column < columns.size() && pixel < first + count; ++column) {
        found[pixel++ - first] = {row.start + columns[column].start, row.inside & columns[column].inside};
      }
    }
  }
};

// Some channels of some filters, with all their taps. A filter's part lies in one run, or in one for each tap.
struct Piece {
  const float* weights = nullptr;
  int first_filter = 0, filters = 0, first_channel = 0, depth = 0;
  int runs = 0, run = 0;

  Piece() = default;
  Piece(const Problem& q, int64_t task, int channel) : depth(std::min(q.piece_depth, q.depth - channel)) {
    const auto group = static_cast<int>(task / q.panels % q.p.groups);
    const int filter = q.first_filter(task % q.panels);
    first_filter = group * q.filters + filter;
    filters = q.first_filter(task % q.panels + 1) - filter;
    first_channel = group * q.depth + channel;
    weights = static_cast<const float*>(q.p.w) + int64_t{first_filter} * q.p.taps * q.depth +
              channel * (q.row_major_weights ? q.p.taps : 1);
    runs = q.row_major_weights || depth == q.depth ? 1 : q.p.taps;
    run = q.p.taps * depth / runs;
  }
  const float* run_of(const Problem& q, int64_t filter, int index) const {
    return weights + (filter * q.p.taps + index) * q.depth;
  }
};

template <int kLanes>
class Kernel {
 public:
  // A task is a block of pixels and a panel of a group.
  static void run(const Problem& q, const NextTask& next_task) {
    alignas(64) float panel[kPanelTerms * kWidth];
    Window windows[kBlockPixels];
    const int64_t tasks_per_block = int64_t{q.p.groups} * q.panels;
    for (int64_t task = next_task(), located = -1; task >= 0; task = next_task()) {
      const int64_t block = task / tasks_per_block, first = q.pixels * block / q.blocks;
      const auto count = static_cast<int>(q.pixels * (block + 1) / q.blocks - first);
      if (std::exchange(located, block) != block) q.find_windows(first, count, windows);
      for (int channel = 0; channel < q.depth; channel += q.piece_depth) {
        const bool is_last = channel + q.piece_depth >= q.depth;
        const Piece piece(q, task, channel);
        const Piece next = !is_last               ? Piece(q, task, channel + q.piece_depth)
                           : task + 1 < q.tasks() ? Piece(q, task + 1, 0)
                                                  : Piece();
        fill_panel(q, piece, panel);
        float bias[kWidth] = {};
        if (q.p.bias != nullptr)
          std::copy_n(static_cast<const float*>(q.p.bias) + piece.first_filter, piece.filters, bias);
        Tile tile = {.x = static_cast<const float*>(q.p.x) + piece.first_channel,
                     .windows = windows,
                     .panel = panel,
                     .y = static_cast<float*>(q.p.y) + first * q.p.y_channels + piece.first_filter,
                     .y_pitch = q.p.y_channels,
                     .bias = channel == 0 ? bias : nullptr,
                     .end = is_last ? q.end : ConvolutionEnd{},
                     .depth = piece.depth};
        if (tile.end.residual != nullptr) tile.end.residual += tile.y - static_cast<float*>(q.p.y);
        multiply_block(q, tile, count, piece.filters, next);
      }
    }
  }

 private:
  using Vector = typename VectorOf<kLanes>::Type;
  static constexpr int kVectors = panel_vectors(kLanes), kWidth = kVectors * kLanes;

  struct Tile {
    const float* x;
    const Window* windows;
    const float* panel;
    float* y;
    int64_t y_pitch;
    const float* bias;   // null if y holds the sums so far
    ConvolutionEnd end;  // its residual starts where y does
    int depth;
  };

  struct alignas(64) Stage {
    float sums[kTilePixels * kWidth], residual[kTilePixels * kWidth];
  };

  // A panel has a row of filters for each tap and, within that, each channel.
  static void fill_panel(const Problem& q, const Piece& piece, float* panel) {
    int rows[kPanelTerms];  // for the terms in the order of the weights
    for (int tap = 0, row = 0; tap < q.p.taps; ++tap) {
      for (int c = 0; c < piece.depth; ++c, ++row) rows[q.row_major_weights ? c * q.p.taps + tap : row] = row * kWidth;
    }
    for (int first = 0; first < piece.filters; first += kLanes) {
      // Spare lanes repeat the last filter, and are never stored.
      const auto filter = [&](int lane) { return std::min(first + lane, piece.filters - 1); };
      for (int index = 0; index < piece.runs; ++index) {
        const int* own_rows = rows + index * piece.run;
        const float* runs[kLanes];
        for (int lane = 0; lane < kLanes; ++lane) runs[lane] = piece.run_of(q, filter(lane), index);
        for (int term = 0; piece.run < kLanes && term < piece.run; ++term) {
          for (int lane = 0; lane < kLanes; ++lane) panel[own_rows[term] + first + lane] = runs[lane][term];
        }
        for (int start = 0; piece.run >= kLanes && start < piece.run; start += kLanes) {
          const int term = std::min(start, piece.run - kLanes);
          Vector square[kLanes];
#pragma GCC unroll 16
          for (int lane = 0; lane < kLanes; ++lane) load_vector(square[lane], runs[lane] + term);
          transpose_square(square);
#pragma GCC unroll 16
          for (int i = 0; i < kLanes; ++i) store_vector(panel + own_rows[term + i] + first, square[i]);
        }
      }
    }
  }

  static void multiply_block(const Problem& q, Tile tile, int pixels, int filters, const Piece& next) {
    Stage stage{};
    const int filters_per_tile = divide_up(next.filters, divide_up(pixels, kTilePixels));
    for (int tiles = divide_up(pixels, kTilePixels), fetched = 0; tiles > 0; --tiles) {
      for (const int end = std::min(fetched + filters_per_tile, next.filters); fetched < end; ++fetched) {
        for (int index = 0; index < next.runs; ++index) prefetch(next.run_of(q, fetched, index), next.run);
      }
      // Short tiles are slow, so the last ones share what is missing.
      const int count = divide_up(pixels, tiles);
      // The processor itself fetches whole pixels ahead.
      for (int i = count; tile.depth < q.p.x_channels && i < std::min(pixels, count + kTilePixels); ++i) {
        const Window& window = tile.windows[i];
        if ((window.inside >> (q.p.taps - 1) & 1) == 0) continue;
        prefetch(tile.x + (window.start + q.tap_offsets.back()), tile.depth);
      }
      filters % kLanes == 0 && !tile.end.swish ? multiply_any(q, tile, count, filters / kLanes)
                                               : multiply_staged(q, tile, count, filters, stage);
      tile.windows += count;
      tile.y += count * tile.y_pitch;
      if (tile.end.residual != nullptr) tile.end.residual += count * tile.y_pitch;
      pixels -= count;
    }
  }

  // For filters that do not fill their last vector, and for an activation, which is quickest in one long loop.
  static void multiply_staged(const Problem& q, const Tile& tile, int pixels, int filters, Stage& stage) {
    const int vectors = divide_up(filters, kLanes), width = vectors * kLanes;
    Tile staged = tile;
    staged.y = stage.sums;
    staged.y_pitch = width;
    if (tile.end.residual != nullptr) staged.end.residual = stage.residual;
    const auto copy = [&](const float* from, int64_t from_pitch, float* to, int64_t to_pitch) {
      for (int i = 0; i < pixels; ++i, from += from_pitch, to += to_pitch) copy_few<kLanes>(from, filters, to);
    };
    if (tile.bias == nullptr) copy(tile.y, tile.y_pitch, stage.sums, width);
    if (tile.end.residual != nullptr) copy(tile.end.residual, tile.y_pitch, stage.residual, width);
    multiply_any(q, staged, pixels, vectors);
    tile.end.activate(stage.sums, int64_t{pixels} * width);
    copy(stage.sums, width, tile.y, tile.y_pitch);
  }

  template <int kPixels = kTilePixels, int kCount = kVectors>
  static void multiply_any(const Problem& q, const Tile& tile, int pixels, int vectors) {
    if constexpr (kCount == kVectors && kPixels > 1) {
      if (pixels < kPixels) return multiply_any<kPixels - 1, kCount>(q, tile, pixels, vectors);
    }
    if constexpr (kCount > 1) {
      if (vectors < kCount) return multiply_any<kPixels, kCount - 1>(q, tile, pixels, vectors);
    }
    multiply<kPixels, kCount>(q, tile);
  }

  template <int kPixels, int kCount>
  static void multiply(const Problem& q, const Tile& tile) {
    Vector sums[kPixels][kCount];
#pragma GCC unroll 24
    for (int i = 0; i < kPixels * kCount; ++i) {
      const float* start = tile.bias != nullptr ? tile.bias : tile.y + i / kCount * tile.y_pitch;
      load_vector(sums[i / kCount][i % kCount], start + i % kCount * kLanes);
    }
    const float* panel = tile.panel;
    uint64_t inside_all = ~uint64_t{};
#pragma GCC unroll 6
    for (int i = 0; i < kPixels; ++i) inside_all &= tile.windows[i].inside;
    const int step = inside_all == ~uint64_t{} ? q.joined_taps : 1;
    const int64_t terms = int64_t{tile.depth} * step;
    for (int tap = 0; tap < q.p.taps; tap += step) {
      const float* x[kPixels];
#pragma GCC unroll 6
      for (int i = 0; i < kPixels; ++i) {
        const Window& window = tile.windows[i];
        x[i] = (window.inside >> tap & 1) != 0 ? tile.x + (window.start + q.tap_offsets[tap]) : kZeros;
      }
      for (int64_t c = 0; c < terms; ++c, panel += kWidth) {
        Vector weights[kCount];
#pragma GCC unroll 4
        for (int j = 0; j < kCount; ++j) load_vector(weights[j], panel + j * kLanes);
#pragma GCC unroll 24
        for (int i = 0; i < kPixels * kCount; ++i) {
          sums[i / kCount][i % kCount] += x[i / kCount][c] * weights[i % kCount];
        }
      }
    }
    const ConvolutionEnd end = tile.end;
    float* const y = tile.y;
    const int64_t pitch = tile.y_pitch;
#pragma GCC unroll 24
    for (int i = 0; i < kPixels * kCount; ++i) {
      const int64_t offset = i / kCount * pitch + i % kCount * kLanes;
      end.apply(sums[i / kCount][i % kCount], offset);
      store_vector(y + offset, sums[i / kCount][i % kCount]);
    }
  }
};

}  // namespace

Task prepare_direct_convolution(const kernels::ConvolutionOperands& p, bool row_major_weights, ConvolutionEnd end) {
  return {[q = Problem(p, row_major_weights, end), run = for_vector_lanes<Kernel>()] {
            const int64_t work = (q.pixels / 8 + 1) * q.p.y_channels * q.p.taps * q.depth;
            share_tasks(q.tasks(), work, [&](const NextTask& next_task) { run(q, next_task); });
          },
          "direct"};
}

}  // namespace cortado::cpu
