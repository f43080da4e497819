#pragma once

#include "ir/op.h"
#include "kernels/grid.h"

// Pooling over regions, as ir/region_ops.h states it. Regions overlap, so a cell of a gradient owns one pixel and goes
// through the regions in their order. Its sum then repeats, without atomics.
namespace cortado::kernels {

// The pixels [begin, end) along one axis.
struct PixelRange {
  int begin, end;
  CORTADO_HOST_DEVICE int size() const { return greatest(end - begin, 0); }
  CORTADO_HOST_DEVICE bool has(int pixel) const { return pixel >= begin && pixel < end; }
};

// The table of rows or of columns, over an axis of `size` pixels. No number in it leads outside the image.
struct RegionAxis {
  const float* table = nullptr;
  int bins = 0, size = 0;

  CORTADO_HOST_DEVICE PixelRange range(int region, int bin) const {
    const int at = 2 * (region * bins + bin);
    return {edge(at), edge(at + 1)};
  }
  CORTADO_HOST_DEVICE bool covers(int region, int pixel) const {
    return pixel >= edge(2 * region * bins) && pixel < edge(2 * (region + 1) * bins - 1);
  }

  // The two pixels around a point, and the share of each. Both shares are 0 for a point outside.
  struct Neighbours {
    int low, high;
    float low_share, high_share;
    CORTADO_HOST_DEVICE float share_of(int pixel) const {
      return pixel == low ? low_share : pixel == high ? high_share : 0;
    }
  };
  CORTADO_HOST_DEVICE Neighbours neighbours(int region, int bin) const {
    const float point = load_bits<float>(table + (region * bins + bin)), last = static_cast<float>(size - 1);
    const float inside = point >= -0.5F && point <= last + 0.5F ? 1.F : 0.F;
    const float clamped = least(greatest(0.F, point), last);
    const int low = least(static_cast<int>(clamped), size - 1);
    const float fraction = clamped - static_cast<float>(low);
    return {low, least(low + 1, size - 1), inside * (1 - fraction), inside * fraction};
  }
  CORTADO_HOST_DEVICE bool is_near(int region, int pixel) const {
    return pixel >= neighbours(region, 0).low && pixel <= neighbours(region, bins - 1).high;
  }

 private:
  CORTADO_HOST_DEVICE int edge(int at) const {
    return least(greatest(narrow<int32_t>(load_bits<float>(table + at)), 0), size);
  }
};

struct RegionOperands {
  RegionPoolOp op;
  Images map, pooled;  // x and y, or dx and dy
  int32_t* places = nullptr;
  const float* images = nullptr;
  RegionAxis rows, columns;

  // -1 for a region that lies in no image.
  CORTADO_HOST_DEVICE int image_of(int region) const {
    const int image = narrow<int32_t>(load_bits<float>(images + region));
    return image >= 0 && image < map.count ? image : -1;
  }
};

CORTADO_HOST_DEVICE int pixel_offset(const Images& images, int image, int row, int column) {
  return ((image * images.height + row) * images.width + column) * images.channels;
}

// What the kernels whose cells take V neighbouring channels have in common.
template <typename T, int V>
struct RegionLanes : RegionOperands {
  static constexpr int kWidth = V;

  Grid grid() const {
    const Images& result = op.gradient ? map : pooled;
    return {result.count, result.height, result.width, result.channels / V};
  }
  CORTADO_HOST_DEVICE static int offset(const Images& of, int image, int row, int column, const Cell& cell) {
    return pixel_offset(of, image, row, column) + cell.group * V;
  }
  CORTADO_HOST_DEVICE static Floats<V> read(const Images& from, int at) {
    return unpack<T, V>(load_bits<Stored<T, V>>(static_cast<const T*>(from.data) + at));
  }
  CORTADO_HOST_DEVICE static void write(const Images& to, const Cell& cell, const Floats<V>& values) {
    store_bits(static_cast<T*>(to.data) + offset(to, cell.image, cell.row, cell.column, cell), pack<T, V>(values));
  }
};

template <typename T, int V>
struct RegionMax : RegionLanes<T, V> {
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const auto& p = *this;
    const int image = p.image_of(cell.image);
    const PixelRange down = p.rows.range(cell.image, cell.row), across = p.columns.range(cell.image, cell.column);
    Floats<V> best = splat<V>(0);
    Pack<int32_t, V> places;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) places[i] = -1;
    for (int row = down.begin; row < down.end && image >= 0; ++row) {
      for (int column = across.begin; column < across.end; ++column) {
        const Floats<V> x = p.read(p.map, p.offset(p.map, image, row, column, cell));
        CORTADO_LANES
        for (int i = 0; i < V; ++i) {
          const bool wins = places[i] < 0 || x[i] > best[i] || x[i] != x[i];  // NOLINT(misc-redundant-expression): NaN
          best[i] = wins ? x[i] : best[i];
          places[i] = wins ? row * p.map.width + column : places[i];
        }
      }
    }
    p.write(p.pooled, cell, best);
    if (p.places == nullptr) return;
    const int at = p.offset(p.pooled, cell.image, cell.row, cell.column, cell);
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) p.places[at + i] = places[i];
  }
};

template <typename T, int V>
struct RegionMaxGradient : RegionLanes<T, V> {
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const auto& p = *this;
    const int place = cell.row * p.map.width + cell.column;
    Floats<V> sum = splat<V>(0);
    for (int region = 0; region < p.pooled.count; ++region) {
      if (!p.rows.covers(region, cell.row) || !p.columns.covers(region, cell.column)) continue;
      if (p.image_of(region) != cell.image) continue;
      for (int row = 0; row < p.rows.bins; ++row) {
        if (!p.rows.range(region, row).has(cell.row)) continue;
        for (int column = 0; column < p.columns.bins; ++column) {
          if (!p.columns.range(region, column).has(cell.column)) continue;
          const int at = p.offset(p.pooled, region, row, column, cell);
          const Floats<V> dy = p.read(p.pooled, at);
          CORTADO_LANES
          for (int i = 0; i < V; ++i) sum[i] += p.places[at + i] == place ? dy[i] : 0;
        }
      }
    }
    p.write(p.map, cell, sum);
  }
};

template <typename T, int V>
struct RegionSample : RegionLanes<T, V> {
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const auto& p = *this;
    const int image = p.image_of(cell.image);
    const auto down = p.rows.neighbours(cell.image, cell.row), across = p.columns.neighbours(cell.image, cell.column);
    Floats<V> sum = splat<V>(0);
    for (int corner = 0; corner < 4; ++corner) {
      const bool below = corner >= 2, right = corner % 2 == 1;
      const float share = (below ? down.high_share : down.low_share) * (right ? across.high_share : across.low_share);
      if (image < 0 || share == 0) continue;
      const int at = p.offset(p.map, image, below ? down.high : down.low, right ? across.high : across.low, cell);
      const Floats<V> x = p.read(p.map, at);
      CORTADO_LANES
      for (int i = 0; i < V; ++i) sum[i] += share * x[i];
    }
    p.write(p.pooled, cell, sum);
  }
};

template <typename T, int V>
struct RegionSampleGradient : RegionLanes<T, V> {
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const auto& p = *this;
    Floats<V> sum = splat<V>(0);
    for (int region = 0; region < p.pooled.count; ++region) {
      if (p.image_of(region) != cell.image) continue;
      if (!p.rows.is_near(region, cell.row) || !p.columns.is_near(region, cell.column)) continue;
      for (int row = 0; row < p.rows.bins; ++row) {
        const float row_share = p.rows.neighbours(region, row).share_of(cell.row);
        if (row_share == 0) continue;
        for (int column = 0; column < p.columns.bins; ++column) {
          const float share = row_share * p.columns.neighbours(region, column).share_of(cell.column);
          if (share == 0) continue;
          const Floats<V> dy = p.read(p.pooled, p.offset(p.pooled, region, row, column, cell));
          CORTADO_LANES
          for (int i = 0; i < V; ++i) sum[i] += share * dy[i];
        }
      }
    }
    p.write(p.map, cell, sum);
  }
};

// The channels that one bin reads are not neighbours. So a cell takes one bin of up to kOutputs pooled channels.
template <typename T>
struct PositionSensitive : RegionOperands {
  static constexpr int kOutputs = 8;

  CORTADO_HOST_DEVICE int bins() const { return rows.bins * columns.bins; }
  CORTADO_HOST_DEVICE int groups() const { return divide_up(pooled.channels, kOutputs); }
};

template <typename T>
struct RegionMean : PositionSensitive<T> {
  using PositionSensitive<T>::kOutputs;

  Grid grid() const { return {this->pooled.count, this->rows.bins, this->columns.bins, this->groups()}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const auto& p = *this;
    const int image = p.image_of(cell.image), first = cell.group * kOutputs, count = p.pooled.channels - first;
    const int channel = first * p.bins() + cell.row * p.columns.bins + cell.column;
    const PixelRange down = p.rows.range(cell.image, cell.row), across = p.columns.range(cell.image, cell.column);
    Floats<kOutputs> sum = splat<kOutputs>(0);
    for (int row = down.begin; row < down.end && image >= 0; ++row) {
      for (int column = across.begin; column < across.end; ++column) {
        const T* x = static_cast<const T*>(p.map.data) + (pixel_offset(p.map, image, row, column) + channel);
        CORTADO_UNROLL
        for (int i = 0; i < kOutputs; ++i) sum[i] += i < count ? widen(x[i * p.bins()]) : 0;
      }
    }
    const auto area = static_cast<float>(greatest(down.size() * across.size(), 1));
    T* y = static_cast<T*>(p.pooled.data) + (pixel_offset(p.pooled, cell.image, cell.row, cell.column) + first);
    CORTADO_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      if (i < count) y[i] = narrow<T>(sum[i] / area);
    }
  }
};

template <typename T>
struct RegionMeanGradient : PositionSensitive<T> {
  using PositionSensitive<T>::kOutputs;

  Grid grid() const { return {this->map.count, this->map.height, this->map.width, this->groups() * this->bins()}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const auto& p = *this;
    const int bin = cell.group % p.bins(), row = bin / p.columns.bins, column = bin % p.columns.bins;
    const int first = cell.group / p.bins() * kOutputs, count = p.pooled.channels - first;
    Floats<kOutputs> sum = splat<kOutputs>(0);
    for (int region = 0; region < p.pooled.count; ++region) {
      const PixelRange down = p.rows.range(region, row);
      if (!down.has(cell.row)) continue;
      const PixelRange across = p.columns.range(region, column);
      if (!across.has(cell.column) || p.image_of(region) != cell.image) continue;
      const float share = 1 / static_cast<float>(down.size() * across.size());
      const T* dy = static_cast<const T*>(p.pooled.data) + (pixel_offset(p.pooled, region, row, column) + first);
      CORTADO_UNROLL
      for (int i = 0; i < kOutputs; ++i) sum[i] += i < count ? share * widen(dy[i]) : 0;
    }
    T* dx = static_cast<T*>(p.map.data) + (pixel_offset(p.map, cell.image, cell.row, cell.column) + bin);
    CORTADO_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      if (i < count) dx[(first + i) * p.bins()] = narrow<T>(sum[i]);
    }
  }
};

template <typename T, int V, typename Device>
auto launch_region_lanes(const RegionOperands& p, const Device& device) {
  const char* name = V > 1 ? "regions" : "regions, scalar";
  const RegionLanes<T, V> lanes{p};
  if (p.op.kind == RegionPoolOp::Kind::kMax) {
    return p.op.gradient ? device.launch(name, RegionMaxGradient<T, V>{lanes})
                         : device.launch(name, RegionMax<T, V>{lanes});
  }
  return p.op.gradient ? device.launch(name, RegionSampleGradient<T, V>{lanes})
                       : device.launch(name, RegionSample<T, V>{lanes});
}

template <typename T, typename Device>
auto launch_region_pooling(const RegionOperands& p, const Device& device) {
  if (p.op.kind == RegionPoolOp::Kind::kPositionSensitiveMean) {
    const PositionSensitive<T> base{p};
    return p.op.gradient ? device.launch("regions", RegionMeanGradient<T>{base})
                         : device.launch("regions", RegionMean<T>{base});
  }
  constexpr int kLanes = Device::template kLanes<T>;
  return Device::can_use(kLanes, p.map.channels, p.map.data, p.pooled.data) ? launch_region_lanes<T, kLanes>(p, device)
                                                                            : launch_region_lanes<T, 1>(p, device);
}

}  // namespace cortado::kernels
