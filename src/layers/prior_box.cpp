// SSD's default boxes.

#include <algorithm>
#include <array>
#include <cmath>

#include "layers/field_checker.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

using PriorOptions = caffe::PriorBoxParameter;

bool is_positive(float number) { return number > 0 && std::isfinite(number); }

void check_options(const LayerParameter& layer) {
  constexpr int kMostEntries = 1000;
  const PriorOptions& p = layer.prior_box_param();
  const FieldChecker check(layer, "prior_box_param");
  check.require(p.min_size_size() > 0, "min_size", "must be given");
  check.require(p.min_size_size() <= kMostEntries, "min_size", "may have at most 1000 values");
  check.require(p.aspect_ratio_size() <= kMostEntries, "aspect_ratio", "may have at most 1000 values");
  check.require(p.max_size().empty() || p.max_size_size() == p.min_size_size(), "max_size",
                "must have one value for each min_size, or none");
  for (int i = 0; i < p.min_size_size(); ++i) {
    check.require(is_positive(p.min_size(i)) && p.min_size(i) >= 1, "min_size", "is in pixels, and must be at least 1");
    check.require(p.max_size().empty() || (is_positive(p.max_size(i)) && p.max_size(i) > p.min_size(i)), "max_size",
                  "must be greater than its min_size");
  }
  check.require(std::ranges::all_of(p.aspect_ratio(), is_positive), "aspect_ratio", "must be above 0");
  check.require(p.variance_size() <= 1 || p.variance_size() == 4, "variance", "must have four values, one or none");
  check.require(std::ranges::all_of(p.variance(), is_positive), "variance", "must be above 0");
  check.require(std::isfinite(p.offset()), "offset", "must be a finite number");

  if (p.has_img_h() || p.has_img_w()) {
    check.require(!p.has_img_size(), "img_size", "cannot go with img_h and img_w");
    check.require(p.img_h() > 0 && p.img_w() > 0, "img_h", "and img_w must both be above 0");
  }
  check.require(!p.has_img_size() || p.img_size() > 0, "img_size", "must be above 0");
  if (p.has_step_h() || p.has_step_w()) {
    check.require(!p.has_step(), "step", "cannot go with step_h and step_w");
    check.require(is_positive(p.step_h()) && is_positive(p.step_w()), "step_h", "and step_w must both be above 0");
  }
  check.require(!p.has_step() || is_positive(p.step()), "step", "must be above 0");
}

// The width and height of each box of a cell, in pixels.
std::vector<std::array<float, 2>> cell_boxes(const PriorOptions& p) {
  std::vector<float> ratios = {1};
  for (const float ratio : p.aspect_ratio()) {
    if (std::ranges::any_of(ratios, [&](float known) { return std::abs(ratio - known) < 1e-6F; })) continue;
    ratios.push_back(ratio);
    if (p.flip()) ratios.push_back(1 / ratio);
  }
  std::vector<std::array<float, 2>> boxes;
  const auto add = [&](double width, double height) {
    boxes.push_back({static_cast<float>(width), static_cast<float>(height)});
  };
  for (int i = 0; i < p.min_size_size(); ++i) {
    // The fork cuts both sizes to integers, and its models were trained so.
    const double side = std::trunc(p.min_size(i));
    add(side, side);
    if (!p.max_size().empty()) {
      const double between = std::sqrt(side * std::trunc(p.max_size(i)));
      add(between, between);
    }
    for (size_t k = 1; k < ratios.size(); ++k) {
      const double root = std::sqrt(static_cast<double>(ratios[k]));
      add(side * root, side / root);
    }
  }
  return boxes;
}

// The boxes around each cell of a feature map, and then their variances. It reads only the shapes of its bottoms.
class PriorBox final : public Layer {
 public:
  explicit PriorBox(const LayerParameter& layer) : p_(layer.prior_box_param()) {
    check_options(layer);
    boxes_ = cell_boxes(p_);
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 1);
    const Shape map = with_four_axes(s.bottom(0));
    s.set_top(0, {1, 2, map[2] * map[3] * std::ssize(boxes_) * 4});
  }
  void forward(Forward& f) const override {
    std::vector<float> numbers = corners(with_four_axes(f.bottom(0).shape()), with_four_axes(f.bottom(1).shape()));
    const size_t count = numbers.size();
    for (size_t i = 0; i < count; ++i) {
      numbers.push_back(p_.variance().empty() ? 0.1F : p_.variance(static_cast<int>(i % p_.variance().size())));
    }
    f.set_top(0, table(f.bottom(0), numbers, f.top_shape(0)));
  }
  void backward(Backward& /*b*/) const override {}
  LayerTraits traits() const override { return {.summary = fmt::format("{} in a cell", boxes_.size())}; }

 private:
  std::vector<float> corners(const Shape& map, const Shape& image) const {
    const auto first_given = [](float own, float for_both, float fallback) {
      return own > 0 ? own : for_both > 0 ? for_both : fallback;
    };
    const auto side = [&](uint32_t own, int64_t of_image) {
      return first_given(static_cast<float>(own), static_cast<float>(p_.img_size()), static_cast<float>(of_image));
    };
    const std::array size = {side(p_.img_w(), image[3]), side(p_.img_h(), image[2])};
    const std::array step = {first_given(p_.step_w(), p_.step(), size[0] / static_cast<float>(map[3])),
                             first_given(p_.step_h(), p_.step(), size[1] / static_cast<float>(map[2]))};
    std::vector<float> numbers;
    for (int64_t cell = 0; cell < map[2] * map[3]; ++cell) {
      const std::array place = {cell % map[3], cell / map[3]};
      for (const auto& box : boxes_) {
        for (int corner = 0; corner < 4; ++corner) {
          const int axis = corner % 2;
          const float centre = (static_cast<float>(place[axis]) + p_.offset()) * step[axis];
          const auto edge = static_cast<float>((centre + box[axis] * (corner < 2 ? -0.5 : 0.5)) / size[axis]);
          numbers.push_back(p_.clip() ? std::clamp(edge, 0.F, 1.F) : edge);
        }
      }
    }
    return numbers;
  }

  PriorOptions p_;
  std::vector<std::array<float, 2>> boxes_;
};
CORTADO_REGISTER_LAYER(PriorBox);

}  // namespace
}  // namespace cortado
