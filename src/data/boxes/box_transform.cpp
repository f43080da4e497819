#include "data/boxes/box_transform.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/limits.h"
#include "cortado/error.h"

namespace cortado {
namespace {

// A resumed run draws these again, so their numbering must stay.
enum Draw : uint8_t { kExpands, kRatio, kTop, kLeft, kSamplers, kChoice, kFilter };

float area_of(const BoxCorners& box) { return box.has_area() ? box.width() * box.height() : 0; }

float shared_area(const BoxCorners& a, const BoxCorners& b) {
  return area_of({std::max(a.x1, b.x1), std::max(a.y1, b.y1), std::min(a.x2, b.x2), std::min(a.y2, b.y2)});
}

bool stays(const BoxTransform& steps, const BoxCorners& box, const BoxCorners& window) {
  const float x = (box.x1 + box.x2) / 2, y = (box.y1 + box.y2) / 2;
  if (steps.needs_centre) return x >= window.x1 && x <= window.x2 && y >= window.y1 && y <= window.y2;
  return !steps.needs_share || shared_area(box, window) / area_of(box) > *steps.needs_share;
}

void move_into(const BoxTransform& steps, const BoxCorners& window, std::vector<AnnotatedBox>& boxes) {
  const auto across = [&](float x) { return std::clamp((x - window.x1) / window.width(), 0.F, 1.F); };
  const auto down = [&](float y) { return std::clamp((y - window.y1) / window.height(), 0.F, 1.F); };
  std::erase_if(boxes,
                [&](const AnnotatedBox& box) { return !box.corners.has_area() || !stays(steps, box.corners, window); });
  for (AnnotatedBox& box : boxes) {
    const BoxCorners& old = box.corners;
    box.corners = {across(old.x1), down(old.y1), across(old.x2), down(old.y2)};
  }
  std::erase_if(boxes, [](const AnnotatedBox& box) { return !box.corners.has_area(); });
}

// The canvas, as a window of the image.
Window draw_canvas(float max_ratio, Extent image, const Random& random) {
  const float ratio = std::lerp(1.F, max_ratio, random.uniform(kRatio));
  const auto along = [&](int side, Draw draw) {
    const int grown = static_cast<int>(static_cast<float>(side) * ratio);
    return std::pair(-static_cast<int>(random.uniform(draw) * static_cast<float>(grown - side)), grown);
  };
  const auto [top, height] = along(image.height, kTop);
  const auto [left, width] = along(image.width, kLeft);
  return {top, left, height, width};
}

BoxCorners draw_window(const WindowSampler& sampler, const Random& random) {
  const float scale = std::lerp(sampler.min_scale, sampler.max_scale, random.uniform(0));
  const float aspect = std::lerp(sampler.min_aspect, sampler.max_aspect, random.uniform(1));
  const float stretch = std::sqrt(std::clamp(aspect, scale * scale, 1 / (scale * scale)));
  const float width = std::min(scale * stretch, 1.F), height = std::min(scale / stretch, 1.F);
  const float x = random.uniform(2) * (1 - width), y = random.uniform(3) * (1 - height);
  return {x, y, x + width, y + height};
}

bool accepts(const WindowSampler& sampler, const BoxCorners& window, const std::vector<AnnotatedBox>& boxes) {
  using Measure = WindowSampler::Measure;
  if (sampler.measure == Measure::kNone) return true;
  return std::ranges::any_of(boxes, [&](const AnnotatedBox& box) {
    const float shared = shared_area(window, box.corners);
    const float whole = sampler.measure == Measure::kWindow ? area_of(window)
                        : sampler.measure == Measure::kBox  ? area_of(box.corners)
                                                            : area_of(window) + area_of(box.corners) - shared;
    const float share = shared > 0 ? shared / whole : 0;
    return share >= sampler.least && share <= sampler.most;
  });
}

std::optional<BoxCorners> sample_window(const std::vector<WindowSampler>& samplers,
                                        const std::vector<AnnotatedBox>& boxes, const Random& random) {
  std::vector<BoxCorners> accepted;
  for (size_t i = 0; i < samplers.size(); ++i) {
    const Random trials = random.fork(kSamplers).fork(i);
    for (int trial = 0, found = 0; trial < samplers[i].trials && found < samplers[i].enough; ++trial) {
      const BoxCorners window = draw_window(samplers[i], trials.fork(trial));
      if (!window.has_area() || !accepts(samplers[i], window, boxes)) continue;
      accepted.push_back(window);
      ++found;
    }
  }
  if (accepted.empty()) return std::nullopt;
  return accepted[random.below(kChoice, accepted.size())];
}

// At least one pixel.
Window part_of(const Window& whole, const BoxCorners& part) {
  const auto along = [](int side, float start, float length) {
    const int size = std::clamp(static_cast<int>(length * static_cast<float>(side)), 1, side);
    return std::pair(std::min(static_cast<int>(start * static_cast<float>(side)), side - size), size);
  };
  const auto [top, height] = along(whole.height, part.y1, part.height());
  const auto [left, width] = along(whole.width, part.x1, part.width());
  return {whole.top + top, whole.left + left, height, width};
}

}  // namespace

BoxSample plan_box_sample(const BoxTransform& steps, const Transform& last, Extent image,
                          std::vector<AnnotatedBox> boxes, const Random& random) {
  const Random own = random.fork("boxes");
  BoxSample sample{.window = {0, 0, image.height, image.width}};
  if (own.uniform(kExpands) < steps.expansion_probability) {
    // A box that crosses the image's edge would take in a part of the backdrop.
    move_into(steps, {}, boxes);
    sample.window = draw_canvas(steps.max_expansion, image, own);
    move_into(steps, corners_of(sample.window, image), boxes);
  }
  if (const std::optional<BoxCorners> window = sample_window(steps.samplers, boxes, own)) {
    sample.window = part_of(sample.window, *window);
    move_into(steps, *window, boxes);
  }
  Extent extent = sample.window.extent();
  if (steps.resizing) {
    sample.filter = steps.resizing->filters[own.below(kFilter, steps.resizing->filters.size())];
    for (AnnotatedBox& box : boxes) box.corners = steps.resizing->move(box.corners, extent);
    extent = steps.resizing->result(extent);
  } else if (int64_t{extent.height} * extent.width > limits::kMaxImagePixels) {
    throw UserError("expand_param makes it {}x{}, which is larger than an image may be", extent.height, extent.width);
  }
  sample.crop = choose_placement(last, extent, random);
  move_into(steps, corners_of(sample.crop.window, extent), boxes);
  for (AnnotatedBox& box : boxes) {
    BoxCorners& at = box.corners;
    if (sample.crop.mirrored) at = {1 - at.x2, at.y1, 1 - at.x1, at.y2};
    if (sample.crop.upside_down) at = {at.x1, 1 - at.y2, at.x2, 1 - at.y1};
  }
  sample.boxes = std::move(boxes);
  return sample;
}

}  // namespace cortado
