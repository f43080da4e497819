#include "data/pixels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

namespace cortado {
namespace {

// Copies `count` groups of kGroup adjacent values.
template <int kGroup, typename T>
void copy_row(const T* __restrict from, ptrdiff_t from_step, T* __restrict to, ptrdiff_t to_step, int count) {
  if (from_step == kGroup && to_step == kGroup) {
    std::memcpy(to, from, sizeof(T) * kGroup * count);
    return;
  }
  for (int x = 0; x < count; ++x) std::memcpy(to + x * to_step, from + x * from_step, sizeof(T) * kGroup);
}

template <typename T>
bool is_dense_planar(const Pixels<T>& p) {
  return p.column_step == 1 && p.row_step == p.width && (p.channels == 1 || p.channel_step == p.height * p.row_step);
}

constexpr int kWeightOne = 1 << 11;

// The two source positions that a result lies between, and their weights.
struct Taps {
  int first, second;
  int first_weight, second_weight;
};

// The roundings are OpenCV's. Past an edge it gives the edge's column all the weight, but reads the edge's row twice.
Taps taps_at(int i, int from_size, int to_size, bool is_column) {
  const auto position = static_cast<float>((i + 0.5) * (1 / (static_cast<double>(to_size) / from_size)) - 0.5);
  const int below = static_cast<int>(std::floor(position));
  const bool outside = below < 0 || below >= from_size - 1;
  const float fraction = outside && is_column ? 0 : position - static_cast<float>(below);
  return {std::clamp(below, 0, from_size - 1), std::clamp(below + 1, 0, from_size - 1),
          static_cast<int>(std::lrint((1 - fraction) * kWeightOne)),
          static_cast<int>(std::lrint(fraction * kWeightOne))};
}

// One source row at the new width, interleaved, with 7 bits of fraction.
struct StretchedRow {
  int source_row = -1;
  std::vector<int16_t> values;
};

void stretch(const Pixels<const uint8_t>& from, int y, const std::vector<Taps>& columns, StretchedRow& row) {
  if (row.source_row == y) return;
  row.source_row = y;
  row.values.resize(columns.size() * from.channels);
  for (int c = 0; c < from.channels; ++c) {
    const uint8_t* source = &from.at(c, y, 0);
    int16_t* to = &row.values[c];
    for (size_t x = 0; x < columns.size(); ++x) {
      const Taps& t = columns[x];
      to[x * from.channels] = static_cast<int16_t>((source[t.first * from.column_step] * t.first_weight +
                                                    source[t.second * from.column_step] * t.second_weight) >>
                                                   4);
    }
  }
}

void blend(const int16_t* __restrict upper, int16_t upper_weight, const int16_t* __restrict lower, int16_t lower_weight,
           uint8_t* __restrict to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    to[i] = static_cast<uint8_t>(((upper[i] * upper_weight >> 16) + (lower[i] * lower_weight >> 16) + 2) >> 2);
  }
}

int nearest(int i, int from_size, int to_size) {
  return std::min(static_cast<int>(i * (1 / (static_cast<double>(to_size) / from_size))), from_size - 1);
}

}  // namespace

template <typename T>
void copy_pixels(const Pixels<const T>& from, const Pixels<T>& to) {
  if (is_dense_planar(from) && is_dense_planar(to)) {
    std::memcpy(to.origin, from.origin, sizeof(T) * to.channels * to.height * to.width);
  } else if (to.channels == 3 && from.channel_step == 1 && to.channel_step == 1) {
    for (int y = 0; y < to.height; ++y) {
      copy_row<3>(&from.at(0, y, 0), from.column_step, &to.at(0, y, 0), to.column_step, to.width);
    }
  } else {
    for (int c = 0; c < to.channels; ++c) {
      for (int y = 0; y < to.height; ++y) {
        copy_row<1>(&from.at(c, y, 0), from.column_step, &to.at(c, y, 0), to.column_step, to.width);
      }
    }
  }
}
template void copy_pixels(const Pixels<const uint8_t>&, const Pixels<uint8_t>&);
template void copy_pixels(const Pixels<const float>&, const Pixels<float>&);

void resize_bilinear(const Pixels<const uint8_t>& from, const Pixels<uint8_t>& to) {
  if (from.extent() == to.extent()) return copy_pixels(from, to);
  std::vector<Taps> columns(to.width);
  for (int x = 0; x < to.width; ++x) columns[x] = taps_at(x, from.width, to.width, /*is_column=*/true);
  std::array<StretchedRow, 2> rows;  // by the parity of the source row, so that neighbours are both kept
  Image line;
  line.reshape(to.channels, {1, to.width});
  for (int y = 0; y < to.height; ++y) {
    const Taps t = taps_at(y, from.height, to.height, /*is_column=*/false);
    StretchedRow &upper = rows[t.first % 2], &lower = rows[t.second % 2];
    stretch(from, t.first, columns, upper);
    stretch(from, t.second, columns, lower);
    blend(upper.values.data(), static_cast<int16_t>(t.first_weight), lower.values.data(),
          static_cast<int16_t>(t.second_weight), line.pixels.data(), line.pixels.size());
    copy_pixels(pixels_of(line), to.part({y, 0, 1, to.width}));
  }
}

template <typename T>
void resize_nearest(const Pixels<const T>& from, const Pixels<T>& to) {
  std::vector<int> columns(to.width);
  for (int x = 0; x < to.width; ++x) columns[x] = nearest(x, from.width, to.width);
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height; ++y) {
      const int row = nearest(y, from.height, to.height);
      for (int x = 0; x < to.width; ++x) to.at(c, y, x) = from.at(c, row, columns[x]);
    }
  }
}
template void resize_nearest(const Pixels<const uint8_t>&, const Pixels<uint8_t>&);
template void resize_nearest(const Pixels<const float>&, const Pixels<float>&);

}  // namespace cortado
