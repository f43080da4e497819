#include "data/antialiased_resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

namespace cortado {
namespace {

// Weights are fixed-point numbers. This leaves room in 32 bits for a byte and for the cubic's overshoot.
constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

uint8_t whole_part(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> kFractionBits, 0, 255)); }

// A triangle, or the Catmull-Rom spline.
double filter_at(double distance, Interpolation interpolation) {
  const double x = std::abs(distance);
  if (interpolation == Interpolation::kBilinear) return std::max(1 - x, 0.0);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The weights of the source positions from `first` on, for one result.
struct WeightedSpan {
  int first = 0, count = 0;
  const int32_t* weights = nullptr;
};

// For the results [begin, begin + count) along one axis.
class AxisFilter {
 public:
  AxisFilter(int from_size, int to_size, int begin, int count, Interpolation interpolation) {
    const double step = static_cast<double>(from_size) / to_size, widening = std::max(step, 1.0);
    const double radius = widening * (interpolation == Interpolation::kBicubic ? 2 : 1);
    const size_t most = 2 * static_cast<size_t>(std::ceil(radius)) + 1;
    weights_.resize(most * count);
    std::vector<double> exact;
    for (int i = 0; i < count; ++i) {
      const double centre = (begin + i + 0.5) * step;
      const int first = std::max(static_cast<int>(std::floor(centre - radius + 0.5)), 0);
      const int end = std::min(static_cast<int>(std::floor(centre + radius + 0.5)), from_size);
      exact.clear();
      for (int at = first; at < end; ++at) exact.push_back(filter_at((at - centre + 0.5) / widening, interpolation));
      const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
      int32_t* weights = &weights_[most * i];
      for (size_t k = 0; k < exact.size(); ++k) {
        weights[k] = static_cast<int32_t>(std::lround(exact[k] / total * (1 << kFractionBits)));
      }
      spans_.push_back({first, end - first, weights});
    }
  }

  const std::vector<WeightedSpan>& spans() const { return spans_; }

 private:
  std::vector<int32_t> weights_;
  std::vector<WeightedSpan> spans_;
};

// Takes kGroup channels from `channel` on at once, so that each weight is loaded once for a pixel in colour.
template <int kGroup>
void filter_row(const Pixels<const uint8_t> from, int channel, int y, const AxisFilter& columns, uint8_t* to) {
  for (const WeightedSpan span : columns.spans()) {
    std::array<int32_t, kGroup> sums;
    sums.fill(kHalf);
    const uint8_t* pixel = &from.at(channel, y, span.first);
    for (int k = 0; k < span.count; ++k, pixel += from.column_step) {
      for (int c = 0; c < kGroup; ++c) sums[c] += pixel[c * from.channel_step] * span.weights[k];
    }
    for (int c = 0; c < kGroup; ++c) to[channel + c] = whole_part(sums[c]);
    to += from.channels;
  }
}

void add_row(const uint8_t* __restrict row, int32_t weight, int32_t* __restrict sums, size_t count) {
  for (size_t i = 0; i < count; ++i) sums[i] += row[i] * weight;
}

}  // namespace

// Along the rows first, with the results rounded to bytes, and then down the columns.
void resize_antialiased(const Pixels<const uint8_t>& from, Extent whole, const Window& window,
                        Interpolation interpolation, const Pixels<uint8_t>& to) {
  if (from.extent() == whole) return copy_pixels(from.part(window), to);
  const AxisFilter columns(from.width, whole.width, window.left, window.width, interpolation);
  const AxisFilter rows(from.height, whole.height, window.top, window.height, interpolation);
  const int top = rows.spans().front().first, bottom = rows.spans().back().first + rows.spans().back().count;

  thread_local Image narrow, line;
  narrow.reshape(from.channels, {bottom - top, window.width});
  for (int y = top; y < bottom; ++y) {
    if (from.channels == 3) {
      filter_row<3>(from, 0, y, columns, narrow.row(y - top));
    } else {
      for (int c = 0; c < from.channels; ++c) filter_row<1>(from, c, y, columns, narrow.row(y - top));
    }
  }

  line.reshape(from.channels, {1, window.width});
  std::vector<int32_t> sums(line.pixels.size());
  for (int y = 0; y < window.height; ++y) {
    const WeightedSpan& span = rows.spans()[y];
    std::fill(sums.begin(), sums.end(), kHalf);
    for (int k = 0; k < span.count; ++k) {
      add_row(narrow.row(span.first + k - top), span.weights[k], sums.data(), sums.size());
    }
    std::transform(sums.begin(), sums.end(), line.pixels.begin(), whole_part);
    copy_pixels(pixels_of(line), to.part({y, 0, 1, to.width}));
  }
}

void resize(const Pixels<const uint8_t>& from, Interpolation interpolation, const Pixels<uint8_t>& to) {
  if (interpolation == Interpolation::kOpenCv) return resize_bilinear(from, to);
  resize_antialiased(from, to.extent(), {0, 0, to.height, to.width}, interpolation, to);
}

}  // namespace cortado
