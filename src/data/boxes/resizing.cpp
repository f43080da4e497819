#include "data/boxes/resizing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/limits.h"
#include "cortado/error.h"

namespace cortado {
namespace {

float aspect_of(Extent extent) { return static_cast<float>(extent.width) / static_cast<float>(extent.height); }

struct ExactSize {
  float height, width;
};

ExactSize scaled_size(const Resizing& resizing, Extent image) {
  const auto height = static_cast<float>(resizing.target.height), width = static_cast<float>(resizing.target.width);
  const float aspect = aspect_of(image), wanted = aspect_of(resizing.target);
  if (resizing.fit == Resizing::Fit::kStretch) return {height, width};
  const bool keeps_width = resizing.fit == Resizing::Fit::kInside ? aspect > wanted : aspect < wanted;
  return keeps_width ? ExactSize{width / aspect, width} : ExactSize{height, aspect * height};
}

uint8_t to_byte(float value) { return static_cast<uint8_t>(std::min(std::max(value + 0.5F, 0.F), 255.F)); }

uint8_t channel_value(const std::vector<float>& values, int channel) {
  return values.empty() ? 0 : to_byte(values[values.size() == 1 ? 0 : channel]);
}

double cubic(double distance) {
  constexpr double kA = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
}

double lanczos(double distance) {
  const double angle = std::numbers::pi * distance;
  return std::abs(angle) < 1e-6 ? 1 : 4 * std::sin(angle) * std::sin(angle / 4) / (angle * angle);
}

// Calls add(position, weight) in rising order. The weights need not sum to 1, and positions may be off the axis.
template <typename Add>
void for_each_tap(ResizeFilter filter, bool shrinks, int i, double step, const Add& add) {
  const double start = i * step, end = start + step;
  const auto first = static_cast<int>(start);
  if (filter == ResizeFilter::kNearest) return add(first, 1);
  if (filter == ResizeFilter::kArea && shrinks) {
    for (int at = first; at < end; ++at) add(at, std::min<double>(at + 1, end) - std::max<double>(at, start));
  } else if (filter == ResizeFilter::kArea) {
    const double beyond = std::max(i + 1 - (first + 1) / step, 0.0), share = beyond - std::floor(beyond);
    add(first, 1 - share);
    add(first + 1, share);
  } else {
    const double centre = (i + 0.5) * step - 0.5;
    const int below = static_cast<int>(std::floor(centre));
    const int reach = filter == ResizeFilter::kLinear ? 1 : filter == ResizeFilter::kCubic ? 2 : 4;
    for (int at = below + 1 - reach; at <= below + reach; ++at) {
      const double distance = at - centre;
      add(at, reach == 1 ? 1 - std::abs(distance) : reach == 2 ? cubic(distance) : lanczos(distance));
    }
  }
}

// The weights of a scene's pixels along one axis. What they lack of 1 is the backdrop's.
class AxisFilter {
 public:
  struct Run {
    int first = 0, count = 0;  // among the pixels
    size_t offset = 0;
  };

  AxisFilter(ResizeFilter filter, bool shrinks, int from, int to, int pixels_begin, int pixels) : runs_(to) {
    const double step = 1 / (static_cast<double>(to) / from);
    for (int i = 0; i < to; ++i) {
      Run& run = runs_[i] = {.offset = weights_.size()};
      double total = 0;
      for_each_tap(filter, shrinks, i, step, [&](int position, double weight) {
        total += weight;
        const int pixel = std::clamp(position, 0, from - 1) - pixels_begin;
        if (pixel < 0 || pixel >= pixels) return;
        if (run.count == 0) run.first = pixel;
        if (pixel == run.first + run.count) {
          weights_.push_back(0);
          ++run.count;
        }
        weights_.back() += static_cast<float>(weight);
      });
      for (size_t k = run.offset; k < weights_.size(); ++k) weights_[k] /= static_cast<float>(total);
    }
  }

  const Run& run(int i) const { return runs_[i]; }
  const float* weights(const Run& run) const { return weights_.data() + run.offset; }

 private:
  std::vector<Run> runs_;
  std::vector<float> weights_;
};

// Gives a weighted sum of rows, less the backdrop, which then needs no taps of its own.
void blend_rows(const Pixels<const uint8_t>& pixels, int first, int count, const float* weights,
                const std::vector<float>& backdrop, float* __restrict sum) {
  float total = 0;
  for (int k = 0; k < count; ++k) total += weights[k];
  const size_t size = backdrop.size();
  for (size_t i = 0; i < size; ++i) sum[i] = -total * backdrop[i];
  for (int k = 0; k < count; ++k) {
    const uint8_t* __restrict row = &pixels.at(0, first + k, 0);
    const float weight = weights[k];
    for (size_t i = 0; i < size; ++i) sum[i] += weight * static_cast<float>(row[i]);
  }
}

constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

// A pixel's channels go through a vector together. The spare lanes read and write up to kLanes - 1 floats too many.
void blend_columns(const float* from, const AxisFilter& columns, int width, int channels, float* to) {
  for (int x = 0; x < width; ++x) {
    const AxisFilter::Run& run = columns.run(x);
    const float* weights = columns.weights(run);
    for (int c = 0; c < channels; c += kLanes) {
      Lanes sum{}, pixel{};
      for (int k = 0; k < run.count; ++k) {
        std::memcpy(&pixel, from + ptrdiff_t{run.first + k} * channels + c, sizeof pixel);
        sum += weights[k] * pixel;
      }
      std::memcpy(to + ptrdiff_t{x} * channels + c, &sum, sizeof sum);
    }
  }
}

std::vector<float> repeated_colour(const std::vector<float>& values, int channels, int count) {
  std::vector<float> row(static_cast<size_t>(channels) * count);
  for (int c = 0; c < channels; ++c) {
    const float value = channel_value(values, c);
    for (size_t i = c; i < row.size(); i += channels) row[i] = value;
  }
  return row;
}

int border_source(Resizing::Border border, int i, int size) {
  if (border == Resizing::Border::kRepeated || size == 1) return std::clamp(i, 0, size - 1);
  const int period = 2 * (size - 1), phase = std::abs(i) % period;
  return std::min(phase, period - phase);
}

void fill_border(const Resizing& resizing, const Window& inside, const Pixels<uint8_t>& all) {
  const auto fill = [&](int y, int begin, int end) {
    const int row = inside.top + border_source(resizing.border, y - inside.top, inside.height);
    for (int x = begin; x < end; ++x) {
      const int column = inside.left + border_source(resizing.border, x - inside.left, inside.width);
      for (int c = 0; c < all.channels; ++c) {
        all.at(c, y, x) = resizing.border == Resizing::Border::kConstant ? channel_value(resizing.border_values, c)
                                                                         : all.at(c, row, column);
      }
    }
  };
  for (int y = 0; y < all.height; ++y) {
    const bool is_beside = y >= inside.top && y < inside.top + inside.height;
    fill(y, 0, is_beside ? inside.left : all.width);
    if (is_beside) fill(y, inside.left + inside.width, all.width);
  }
}

}  // namespace

BoxCorners corners_of(const Window& window, Extent image) {
  const auto share = [](int part, int whole) { return static_cast<float>(part) / static_cast<float>(whole); };
  return {share(window.left, image.width), share(window.top, image.height),
          share(window.left + window.width, image.width), share(window.top + window.height, image.height)};
}

std::string Resizing::describe() const {
  constexpr const char* kFits[] = {"to", "in its own shape to cover", "in its own shape to fit"};
  constexpr const char* kFilters[] = {"linear", "area", "nearest", "cubic", "Lanczos"};
  std::string text = fmt::format("resize it {} {}x{} ({})", kFits[static_cast<int>(fit)], target.height, target.width,
                                 kFilters[static_cast<int>(filters.at(0))]);
  if (fit != Fit::kInside) return text;
  text += " and pad both sides ";
  if (border != Border::kConstant) return text + (border == Border::kMirrored ? "by mirroring" : "with its edges");
  return text + (border_values.empty() ? "with 0" : fmt::format("with {}", fmt::join(border_values, ", ")));
}

Extent Resizing::result(Extent image) const { return fit == Fit::kCover ? place(image).extent() : target; }

Window Resizing::place(Extent image) const {
  const auto [height, width] = scaled_size(*this, image);
  if (height * width > limits::kMaxImagePixels) {
    throw UserError("resize_param would make it {:.0f}x{:.0f}, which is larger than an image may be", height, width);
  }
  const Extent least = fit == Fit::kCover ? target : Extent{1, 1};  // whatever the rounding
  const Extent size{std::max(static_cast<int>(height), least.height), std::max(static_cast<int>(width), least.width)};
  if (fit != Fit::kInside) return {0, 0, size.height, size.width};
  return {(target.height - size.height) / 2, (target.width - size.width) / 2, size.height, size.width};
}

// A box goes through pixels, since ties in matching depend on how that rounds.
BoxCorners Resizing::move(const BoxCorners& box, Extent image) const {
  const auto along = [this](float low, float high, int old_side, float scaled, int target_side) {
    const float side = fit == Fit::kInside ? static_cast<float>(target_side) : scaled;
    const float margin = (side - scaled) / 2, old = static_cast<float>(old_side);
    return std::pair((margin + std::max(low * old * scaled / old, 0.F)) / side,
                     (margin + std::min(high * old * scaled / old, scaled)) / side);
  };
  const ExactSize scaled = scaled_size(*this, image);
  const auto [x1, x2] = along(box.x1, box.x2, image.width, scaled.width, target.width);
  const auto [y1, y2] = along(box.y1, box.y2, image.height, scaled.height, target.height);
  return {x1, y1, x2, y2};
}

BoxCorners Resizing::move_back(const BoxCorners& box, Extent image) const {
  const BoxCorners whole = move({}, image);
  return {(box.x1 - whole.x1) / whole.width(), (box.y1 - whole.y1) / whole.height(),
          (box.x2 - whole.x1) / whole.width(), (box.y2 - whole.y1) / whole.height()};
}

void resample(const Scene& scene, ResizeFilter filter, const Pixels<uint8_t>& to) {
  const Pixels<const uint8_t>& from = scene.pixels;
  const bool keeps_size = scene.extent == to.extent();
  if (from.extent() == scene.extent && (keeps_size || filter == ResizeFilter::kLinear))
    return resize_bilinear(from, to);
  if (keeps_size) filter = ResizeFilter::kNearest;

  const bool shrinks = scene.extent.height >= to.height && scene.extent.width >= to.width;
  const AxisFilter rows(filter, shrinks, scene.extent.height, to.height, scene.top, from.height);
  const AxisFilter columns(filter, shrinks, scene.extent.width, to.width, scene.left, from.width);
  const std::vector<float> under_pixels = repeated_colour(scene.backdrop, to.channels, from.width);
  const std::vector<float> under_result = repeated_colour(scene.backdrop, to.channels, to.width);
  const size_t size = under_result.size();
  std::vector<float> blended(under_pixels.size() + kLanes), result(size + kLanes);
  for (int y = 0; y < to.height; ++y) {
    const AxisFilter::Run& run = rows.run(y);
    if (run.count == 0 || from.width == 0) {
      std::ranges::fill(result, 0);
    } else {
      blend_rows(from, run.first, run.count, rows.weights(run), under_pixels, blended.data());
      blend_columns(blended.data(), columns, to.width, to.channels, result.data());
    }
    uint8_t* __restrict row = &to.at(0, y, 0);
    const float *differences = result.data(), *backdrop = under_result.data();
    for (size_t i = 0; i < size; ++i) row[i] = to_byte(differences[i] + backdrop[i]);
  }
}

void resize_scene(const Resizing& resizing, const Scene& scene, ResizeFilter filter, Image& out) {
  const Window inside = resizing.place(scene.extent);
  const Pixels<uint8_t> all = canvas(out, scene.pixels.channels, resizing.result(scene.extent));
  resample(scene, filter, all.part(inside));
  if (inside.extent() != all.extent()) fill_border(resizing, inside, all);
}

}  // namespace cortado
