// Pooling over regions, against loops that scatter their gradients.
#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/reference.h"
#include "base/random.h"
#include "ir/region_ops.h"

namespace cortado::op_table {
namespace {

using Kind = RegionPoolOp::Kind;

// Pixels along one axis, each with its weight.
using Taps = std::vector<std::pair<int64_t, double>>;

// Bins that overlap, are empty, and reach past both ends of the axis. Points are multiples of a quarter.
Numbers draw_table(Kind kind, int64_t regions, int64_t bins, int64_t size, uint64_t seed) {
  const Random random(seed);
  Numbers table;
  for (int64_t r = 0; r < regions; ++r) {
    const double first = (random.uniform(2 * r) * 1.2 - 0.3) * static_cast<double>(size);
    const double step = random.uniform(2 * r + 1) * static_cast<double>(size) / static_cast<double>(bins);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double edge = first + step * static_cast<double>(bin);
      table.push_back(kind == Kind::kBilinear ? std::round(edge * 4) / 4 : std::floor(edge));
      if (kind != Kind::kBilinear) table.push_back(std::ceil(first + step * static_cast<double>(bin + 1)));
    }
  }
  return table;
}

Taps taps_of(Kind kind, const Numbers& table, int64_t bin, int64_t size) {
  Taps taps;
  const auto last = static_cast<double>(size - 1);
  for (int64_t pixel = 0; pixel < size; ++pixel) {
    const auto at = static_cast<double>(pixel);
    if (kind != Kind::kBilinear) {
      if (at >= table[2 * bin] && at < table[2 * bin + 1]) taps.emplace_back(pixel, 1);
    } else if (table[bin] >= -0.5 && table[bin] <= last + 0.5) {
      taps.emplace_back(pixel, std::max(0.0, 1 - std::abs(std::clamp(table[bin], 0.0, last) - at)));
    }
  }
  return taps;
}

struct Tables {
  Tensor images, rows, columns;
};

// y, or dx if there is a dy.
Reference pooled(Kind kind, const Tensor& x, const Tables& tables, const Shape& y, const Tensor* dy) {
  const Shape& shape = x.shape();
  Sums sums(dy == nullptr ? y.count() : shape.count());
  for (int64_t i = 0; i < y.count(); ++i) {
    const int64_t region = i / y.count(1, 4), row = i / y[3] % y[2], column = i % y[3];
    const int64_t channel = kind == Kind::kPositionSensitiveMean ? i % y.count(1, 4) : i / y.count(2, 4) % y[1];
    const auto image = static_cast<int64_t>(tables.images.numbers()[region]);
    if (image < 0 || image >= shape[0]) continue;
    Taps taps;
    for (const auto& down : taps_of(kind, tables.rows.numbers(), region * y[2] + row, shape[2])) {
      for (const auto& across : taps_of(kind, tables.columns.numbers(), region * y[3] + column, shape[3])) {
        taps.emplace_back(((image * shape[1] + channel) * shape[2] + down.first) * shape[3] + across.first,
                          down.second * across.second);
      }
    }
    if (kind == Kind::kMax && !taps.empty()) {
      taps = {*std::ranges::max_element(taps, {}, [&](const auto& tap) { return x.numbers()[tap.first]; })};
    }
    for (const auto& [place, weight] : taps) {
      const double share = kind == Kind::kPositionSensitiveMean ? 1 / static_cast<double>(taps.size()) : weight;
      sums.add(dy == nullptr ? i : place, share * (dy == nullptr ? x.numbers()[place] : dy->numbers()[i]));
    }
  }
  return std::move(sums).finish();
}

Case regions(const std::string& why, Kind kind, const Shape& shape, int64_t count, int64_t down, int64_t across) {
  return {why + ", " + shape.to_string(), [=](Trial& t) {
            const auto table = [&](int64_t bins, int axis) {
              const Shape of_points{count, bins};
              return t.input({kind == Kind::kBilinear ? of_points : of_points.append(2)},
                             cycle(draw_table(kind, count, bins, shape[axis], axis)));
            };
            const Tables tables{t.input({Shape{count}}, cycle({0, 1, 0, 0, -1, 1, 0, 7})), table(down, 2),
                                table(across, 3)};
            const Regions bins{kind, tables.images.value, tables.rows.value, tables.columns.value};
            const Tensor x = t.image(shape, between(-0.25, 0.25));  // so few values make ties
            const PooledRegions y = pool_regions(x.value, bins);
            const Tensor dy = t.image(y.values.shape());
            t.expect("y", t.derive(y.values, {}, [&] { return pooled(kind, x, tables, dy.shape(), nullptr); }));
            t.expect("dx", t.derive(pool_regions_gradient(dy.value, y.places, shape, bins), {},
                                    [&] { return pooled(kind, x, tables, dy.shape(), &dy); }));
          }};
}

}  // namespace

std::vector<Case> region_cases() {
  return {regions("maxima of whole vectors", Kind::kMax, {2, 32, 9, 11}, 19, 3, 2),
          regions("maxima of odd channels, more bins than pixels", Kind::kMax, {1, 5, 4, 3}, 12, 7, 7),
          regions("means of more channels than a cell takes", Kind::kPositionSensitiveMean, {2, 99, 7, 9}, 19, 3, 3),
          regions("means of one channel", Kind::kPositionSensitiveMean, {1, 6, 5, 4}, 9, 2, 3),
          regions("samples of whole vectors", Kind::kBilinear, {2, 16, 6, 8}, 19, 4, 3),
          regions("samples of odd channels in one row", Kind::kBilinear, {2, 3, 1, 5}, 12, 2, 5)};
}

}  // namespace cortado::op_table
