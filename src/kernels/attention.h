#ifndef CORTADO_KERNELS_ATTENTION_H
#define CORTADO_KERNELS_ATTENTION_H

// A GPU's kernels for an AttentionOp in 16 bits. The CUDA module compiles this text at run time, after pointwise.h, and
// the tests run it on the host with the instructions imitated.
//
// A warp owns 16 rows, which are queries or keys, and holds them in its registers. The rows of the other kind pass
// through shared memory a tile at a time, and the scores never leave the registers. The gradient is two kernels, one
// that owns queries and one that owns keys, so that each sum has one owner and a fixed order.

#ifndef __CUDACC_RTC__
#include "kernels/pointwise.h"
#endif

#ifdef __CUDACC__
#define CORTADO_UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#else
#define CORTADO_UNROLLED(i, count) for (int i = 0; i < (count); ++i)
#endif

namespace cortado::kernels {

struct AttentionOperands {
  void *q = nullptr, *k = nullptr, *v = nullptr, *y = nullptr;
  void *dq = nullptr, *dk = nullptr, *dv = nullptr, *dy = nullptr;
  // [N, H, T]: the logarithm of the softmax's divisor, and the workspace for dy . y.
  float *log_totals = nullptr, *levels = nullptr;
  int samples = 0, queries = 0, keys = 0, heads = 0, head_size = 0;
  int pitch = 0;  // from one token to the next in q, k, v and their gradients
  float scale = 1;
  bool causal = false;
};

constexpr int kAttentionThreads = 128, kAttentionBlockRows = 64;

// `Gpu` has the instructions, and `kHead` is the size of a head, rounded up to a multiple of 16.
//
// Fragments are those of mma.m16n8k16. Of each 8 x 8 square, lane 4g + t has row g and the columns 2t and 2t + 1.
template <typename Gpu, int kHead>
class AttentionBlock {
 public:
  // The spare vector keeps eight rows in different banks.
  static constexpr int kTileRows = kHead <= 64 ? 64 : 32, kTilePitch = kHead + 8;
  struct alignas(16) Tile {
    unsigned short first[kTileRows * kTilePitch], second[kTileRows * kTilePitch];
    float log_totals[kTileRows], levels[kTileRows];
  };

  // `tiles` are two, in shared memory. The grid has a block for each kAttentionBlockRows of `own_rows` in each head.
  CORTADO_HOST_DEVICE AttentionBlock(const AttentionOperands& p, Tile* tiles, int block, int thread, int own_rows)
      : p_(p), tiles_(tiles), thread_(thread), lane_(thread % 32), column_(thread % 4 * 2) {
    const int blocks_in_head = (own_rows + kAttentionBlockRows - 1) / kAttentionBlockRows,
              matrix = block / blocks_in_head;
    sample_ = matrix / p.heads;
    head_ = matrix % p.heads;
    block_row_ = block % blocks_in_head * kAttentionBlockRows;
    row_ = block_row_ + thread / 32 * 16 + lane_ / 4;
    has_rows_ = block_row_ + thread / 32 * 16 < own_rows;
    first_total_ = matrix * p.queries;
  }

  CORTADO_HOST_DEVICE void forward() const {
    constexpr int kChunks = kTileRows / 16;
    Own q;
    load(q, of_queries(p_.q, p_.pitch));
    Sums y = {};
    float largest[2] = {minus_infinity(), minus_infinity()}, total[2] = {};
    const int end = keys_of_block();
    for_each_tile<false>(of_keys(p_.k), of_keys(p_.v), 0, end, [&](const Tile& tile, int first) {
      Square x[kChunks] = {};
      CORTADO_UNROLLED(chunk, kChunks) {
        if (first + 16 * chunk < end) multiply_across(x[chunk], q, tile.first, chunk);
      }
      CORTADO_UNROLLED(half, 2) {
        const int visible = keys_of_row(half) - first;
        float most = largest[half];
        CORTADO_UNROLLED(chunk, kChunks) CORTADO_UNROLLED(i, 4) {
          float& score = at(x[chunk], half, i);
          score = column_of(chunk, i) < visible ? score * (p_.scale * kLog2E) : minus_infinity();
          most = fmaxf(most, score);
        }
        most = fmaxf(most, Gpu::exchange(most, 1));
        most = fmaxf(most, Gpu::exchange(most, 2));
        // What has been summed so far was relative to the old maximum.
        const float fade = Gpu::exp2(largest[half] - most);
        largest[half] = most;
        total[half] *= fade;
        CORTADO_UNROLLED(i, kHead / 8) CORTADO_UNROLLED(j, 2) y[i][2 * half + j] *= fade;
        CORTADO_UNROLLED(chunk, kChunks) CORTADO_UNROLLED(i, 4) {
          float& score = at(x[chunk], half, i);
          score = Gpu::exp2(score - most);
          total[half] += score;
        }
      }
      CORTADO_UNROLLED(chunk, kChunks) {
        if (first + 16 * chunk < end) multiply_down(y, x[chunk], tile.second, chunk);
      }
    });
    CORTADO_UNROLLED(half, 2) {
      const float whole = sum_of_row(total[half]);
      store(of_queries(p_.y, width()), y, half, 1 / whole);
      if (owns_total(half)) p_.log_totals[first_total_ + row_ + 8 * half] = (largest[half] + log2f(whole)) / kLog2E;
    }
  }

  // It also leaves the levels for key_gradients().
  CORTADO_HOST_DEVICE void query_gradient() const {
    Own q, dy;
    load(dy, of_queries(p_.dy, width()));
    load(q, of_queries(p_.y, width()));
    float level[2] = {}, log_total[2] = {};
    CORTADO_UNROLLED(half, 2) {
      CORTADO_UNROLLED(step, kHead / 16) CORTADO_UNROLLED(i, 4) {
        const int word = half + i / 2 * 2;
        level[half] += Gpu::unpack(dy[step][word], i % 2) * Gpu::unpack(q[step][word], i % 2);
      }
      level[half] = sum_of_row(level[half]);
      const int row = row_ + 8 * half;
      if (owns_total(half)) p_.levels[first_total_ + row] = level[half];
      if (row < p_.queries) log_total[half] = p_.log_totals[first_total_ + row] * kLog2E;
    }
    load(q, of_queries(p_.q, p_.pitch));
    Sums dq = {};
    const int end = keys_of_block();
    for_each_tile<false>(of_keys(p_.k), of_keys(p_.v), 0, end, [&](const Tile& tile, int first) {
      CORTADO_UNROLLED(chunk, kTileRows / 16) {
        if (first + 16 * chunk >= end) break;
        Square x = {}, dx = {};
        multiply_across(x, q, tile.first, chunk);
        multiply_across(dx, dy, tile.second, chunk);
        CORTADO_UNROLLED(half, 2) CORTADO_UNROLLED(i, 4) {
          const float share = Gpu::exp2(at(x, half, i) * (p_.scale * kLog2E) - log_total[half]);
          const bool is_visible = first + column_of(chunk, i) < keys_of_row(half);
          at(dx, half, i) = is_visible ? share * (at(dx, half, i) - level[half]) : 0;
        }
        multiply_down(dq, dx, tile.first, chunk);
      }
    });
    CORTADO_UNROLLED(half, 2) store(of_queries(p_.dq, p_.pitch), dq, half, p_.scale);
  }

  // Here the squares are transposed: their rows are keys. Past the last query dy and the level are 0, which adds
  // nothing.
  CORTADO_HOST_DEVICE void key_gradients() const {
    Own k, v;
    load(k, of_keys(p_.k));
    load(v, of_keys(p_.v));
    Sums dk = {}, dv = {};
    const Rows q = of_queries(p_.q, p_.pitch), dy = of_queries(p_.dy, width());
    for_each_tile<true>(q, dy, p_.causal ? block_row_ : 0, p_.queries, [&](const Tile& tile, int first) {
      CORTADO_UNROLLED(chunk, kTileRows / 16) {
        if (first + 16 * chunk >= p_.queries) break;
        Square x = {}, dx = {};
        multiply_across(x, k, tile.first, chunk);
        multiply_across(dx, v, tile.second, chunk);
        CORTADO_UNROLLED(i, 4) {
          const int query = column_of(chunk, i);
          const float log_total = tile.log_totals[query] * kLog2E, level = tile.levels[query];
          CORTADO_UNROLLED(half, 2) {
            const bool is_visible = !p_.causal || row_ + 8 * half <= first + query;
            at(x, half, i) = is_visible ? Gpu::exp2(at(x, half, i) * (p_.scale * kLog2E) - log_total) : 0;
            at(dx, half, i) = at(x, half, i) * (at(dx, half, i) - level);
          }
        }
        multiply_down(dv, x, tile.second, chunk);
        multiply_down(dk, dx, tile.first, chunk);
      }
    });
    CORTADO_UNROLLED(half, 2) {
      store(of_keys(p_.dk), dk, half, p_.scale);
      store(of_keys(p_.dv), dv, half, 1);
    }
  }

 private:
  static constexpr float kLog2E = 1.44269504F;

  using Own = unsigned[kHead / 16][4];  // the warp's 16 rows, as left operands
  using Sums = float[kHead / 8][4];     // 16 rows of a result
  using Square = float[2][4];           // 16 x 16 scores

  // One head of one sample.
  struct Rows {
    unsigned short* first;
    int pitch, count;
  };

  CORTADO_HOST_DEVICE static float minus_infinity() { return float_of(0xff800000U); }
  // A lane has four numbers in each of two rows, which lie in the upper and the lower half of the warp's.
  CORTADO_HOST_DEVICE static float& at(Square& x, int half, int i) { return x[i / 2][2 * half + i % 2]; }
  CORTADO_HOST_DEVICE int column_of(int chunk, int i) const { return 16 * chunk + i / 2 * 8 + i % 2 + column_; }
  CORTADO_HOST_DEVICE static float sum_of_row(float x) {
    x += Gpu::exchange(x, 1);
    return x + Gpu::exchange(x, 2);
  }

  CORTADO_HOST_DEVICE int width() const { return p_.heads * p_.head_size; }
  CORTADO_HOST_DEVICE Rows rows_of(void* tensor, int pitch, int count) const {
    return {static_cast<unsigned short*>(tensor) + (sample_ * count * pitch + head_ * p_.head_size), pitch, count};
  }
  CORTADO_HOST_DEVICE Rows of_queries(void* tensor, int pitch) const { return rows_of(tensor, pitch, p_.queries); }
  CORTADO_HOST_DEVICE Rows of_keys(void* tensor) const { return rows_of(tensor, p_.pitch, p_.keys); }
  CORTADO_HOST_DEVICE int keys_before(int end) const { return p_.causal && end < p_.keys ? end : p_.keys; }
  CORTADO_HOST_DEVICE int keys_of_block() const { return keys_before(block_row_ + kAttentionBlockRows); }
  CORTADO_HOST_DEVICE int keys_of_row(int half) const { return keys_before(row_ + 8 * half + 1); }
  CORTADO_HOST_DEVICE bool owns_total(int half) const { return column_ == 0 && row_ + 8 * half < p_.queries; }

  // Here and in the tiles, what lies past the last row or the end of a head is 0.
  CORTADO_HOST_DEVICE void load(Own& own, const Rows& rows) const {
    CORTADO_UNROLLED(step, kHead / 16) CORTADO_UNROLLED(word, 4) {
      const int row = row_ + word % 2 * 8, column = 16 * step + word / 2 * 8 + column_;
      own[step][word] =
          row < rows.count && column < p_.head_size ? Gpu::read(rows.first + (row * rows.pitch + column)) : 0;
    }
  }
  CORTADO_HOST_DEVICE void store(const Rows& rows, const Sums& sums, int half, float factor) const {
    const int row = row_ + 8 * half;
    CORTADO_UNROLLED(i, kHead / 8) {
      if (row >= rows.count || 8 * i >= p_.head_size) break;
      Gpu::write(rows.first + (row * rows.pitch + 8 * i + column_),
                 Gpu::pack(sums[i][2 * half] * factor, sums[i][2 * half + 1] * factor));
    }
  }

  CORTADO_HOST_DEVICE void fetch(unsigned short* tile, const Rows& rows, int first) const {
    constexpr int kVectors = kHead / 8, kAll = kTileRows * kVectors;
    CORTADO_UNROLLED(turn, (kAll + kAttentionThreads - 1) / kAttentionThreads) {
      const int vector = turn * kAttentionThreads + thread_, row = vector / kVectors, column = vector % kVectors * 8;
      if (kAll % kAttentionThreads != 0 && vector >= kAll) break;
      const bool exists = first + row < rows.count && column < p_.head_size;
      Gpu::template copy<16>(tile + (row * kTilePitch + column),
                             rows.first + (exists ? (first + row) * rows.pitch + column : 0), exists);
    }
  }
  // Calls use(tile, its first row) in the warps that own rows, while the next tile is on its way.
  template <bool kWithTotals, typename Use>
  CORTADO_HOST_DEVICE void for_each_tile(const Rows& a, const Rows& b, int begin, int end, Use use) const {
    const auto fetch_tile = [&](Tile& tile, int first) {
      fetch(tile.first, a, first);
      fetch(tile.second, b, first);
      if (!kWithTotals || thread_ >= kTileRows) return;
      const bool exists = first + thread_ < p_.queries;
      const int place = first_total_ + (exists ? first + thread_ : 0);
      Gpu::template copy<4>(tile.log_totals + thread_, p_.log_totals + place, exists);
      Gpu::template copy<4>(tile.levels + thread_, p_.levels + place, exists);
    };
    if (begin < end) fetch_tile(tiles_[0], begin);
    for (int first = begin, turn = 0; first < end; first += kTileRows, turn ^= 1) {
      // Past this, no warp still reads the other tile.
      Gpu::await_copies_of_block();
      if (first + kTileRows < end) fetch_tile(tiles_[turn ^ 1], first + kTileRows);
      if (has_rows_) use(tiles_[turn], first);
    }
  }

  // x += own * (16 rows of a tile)^T
  CORTADO_HOST_DEVICE void multiply_across(Square& x, const Own& own, const unsigned short* tile, int chunk) const {
    const unsigned short* line = tile + ((16 * chunk + lane_ / 16 * 8 + lane_ % 8) * kTilePitch + lane_ / 8 % 2 * 8);
    CORTADO_UNROLLED(step, kHead / 16) {
      unsigned right[4];
      Gpu::template load_squares<false>(right, line + 16 * step);
      CORTADO_UNROLLED(i, 2) Gpu::multiply_add(x[i], own[step], right[2 * i], right[2 * i + 1]);
    }
  }
  // sums += x * (16 rows of a tile)
  CORTADO_HOST_DEVICE void multiply_down(Sums& sums, const Square& x, const unsigned short* tile, int chunk) const {
    unsigned left[4];
    CORTADO_UNROLLED(word, 4) left[word] = Gpu::pack(x[word / 2][word % 2 * 2], x[word / 2][word % 2 * 2 + 1]);
    const unsigned short* line = tile + ((16 * chunk + lane_ % 16) * kTilePitch + lane_ / 16 * 8);
    CORTADO_UNROLLED(step, kHead / 16) {
      unsigned right[4];
      Gpu::template load_squares<true>(right, line + 16 * step);
      CORTADO_UNROLLED(i, 2) Gpu::multiply_add(sums[2 * step + i], left, right[2 * i], right[2 * i + 1]);
    }
  }

  const AttentionOperands& p_;
  Tile* tiles_;
  int thread_, lane_, column_;
  int sample_ = 0, head_ = 0, block_row_ = 0, row_ = 0, first_total_ = 0;
  bool has_rows_ = false;
};

}  // namespace cortado::kernels

#endif  // CORTADO_KERNELS_ATTENTION_H
