#include "sweep/sampled_reference.h"

#include <cmath>

#include "ir/builder.h"
#include "kernels/pointwise.h"

namespace cortado::sweep {
namespace {

using Sizes = std::vector<int64_t>;

double operand(Role role, int64_t offset) {
  const float uniform = fn_random(static_cast<unsigned>(offset), kKey[0], kKey[1], static_cast<unsigned>(role));
  return std::floor(uniform * 128) / 64 - 1;
}

// Steps through all places of a shape's spatial axes, in row-major order.
bool advance(Sizes& place, const Shape& shape) {
  for (size_t axis = place.size(); axis-- > 0;) {
    if (++place[axis] < shape.dims()[axis + 2]) return true;
    place[axis] = 0;
  }
  return false;
}

// -1 if it lies outside.
int64_t offset_of(const Sizes& place, const Shape& shape) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < place.size(); ++axis) {
    const int64_t size = shape.dims()[axis + 2];
    if (place[axis] < 0 || place[axis] >= size) return -1;
    offset = offset * size + place[axis];
  }
  return offset;
}

class Sampler {
 public:
  Sampler(const Problem& problem, const Sizes& index)
      : p_(problem), y_(problem.y()), first_(index[0]), second_(index[1]), place_(index.begin() + 2, index.end()) {}

  Expected result() const { return {sum_, std::abs(sum_) + std::sqrt(squares_)}; }

  void forward() {
    if (p_.kind == Problem::Kind::kMaxPool) return add(x(first_, second_, winner(place_)));
    Sizes tap(place_.size());
    do {
      const int64_t source = source_of(place_, tap), weight = offset_of(tap, p_.weights);
      for (int64_t i = 0; source >= 0 && i < depth_; ++i) {
        add(x(first_, second_ / filters_ * depth_ + i, source) * w(second_, i, weight));
      }
    } while (advance(tap, p_.weights));
  }

  void data_gradient() {
    const ConvolutionGeometry& g = p_.geometry;
    Sizes tap(place_.size()), out(place_.size());
    do {
      for (size_t i = 0; i < out.size(); ++i) {
        const int64_t distance = place_[i] + g.pad[i] - tap[i] * g.dilation[i];
        out[i] = distance % g.stride[i] == 0 ? distance / g.stride[i] : -1;
      }
      const int64_t target = offset_of(out, y_), weight = offset_of(tap, p_.weights);
      if (target < 0 || (p_.kind == Problem::Kind::kMaxPool && winner(out) != offset_of(place_, p_.x))) continue;
      for (int64_t i = 0; i < filters_; ++i) {
        const int64_t filter = second_ / depth_ * filters_ + i;
        add(dy(first_, filter, target) * w(filter, second_ % depth_, weight));
      }
    } while (advance(tap, p_.weights));
  }

  void weight_gradient() {
    const int64_t images = p_.x[0], channel = first_ / filters_ * depth_ + second_;
    Sizes out(place_.size());
    int64_t target = 0;
    do {
      const int64_t source = source_of(out, place_);
      for (int64_t image = 0; source >= 0 && image < images; ++image)
        add(x(image, channel, source) * dy(image, first_, target));
      ++target;
    } while (advance(out, y_));
  }

 private:
  void add(double term) { sum_ += term, squares_ += term * term; }
  double x(int64_t image, int64_t channel, int64_t at) const {
    return operand(Role::kX, (image * x_channels_ + channel) * x_places_ + at);
  }
  double dy(int64_t image, int64_t filter, int64_t at) const {
    return operand(Role::kDy, (image * y_channels_ + filter) * y_places_ + at);
  }
  double w(int64_t filter, int64_t channel, int64_t tap) const {
    if (p_.is_pooling()) return p_.kind == Problem::Kind::kMaxPool ? 1 : 1 / static_cast<double>(taps_);
    return operand(Role::kWeights, (filter * depth_ + channel) * taps_ + tap);
  }

  int64_t source_of(const Sizes& out, const Sizes& tap) {
    const ConvolutionGeometry& g = p_.geometry;
    for (size_t i = 0; i < out.size(); ++i) source_[i] = out[i] * g.stride[i] - g.pad[i] + tap[i] * g.dilation[i];
    return offset_of(source_, p_.x);
  }
  // The first of a window's largest.
  int64_t winner(const Sizes& out) {
    Sizes tap(out.size());
    int64_t best = -1;
    do {
      const int64_t source = source_of(out, tap);
      if (source >= 0 && (best < 0 || x(first_, second_, source) > x(first_, second_, best))) best = source;
    } while (advance(tap, p_.weights));
    return best;
  }

  const Problem& p_;
  Shape y_;
  int64_t first_, second_;
  Sizes place_, source_ = place_;
  int64_t x_channels_ = p_.x[1], y_channels_ = y_[1], depth_ = p_.weights[1], filters_ = y_[1] / p_.geometry.groups;
  int64_t x_places_ = p_.x.count(2, y_.rank()), y_places_ = y_.count(2, y_.rank()),
          taps_ = p_.weights.count(2, y_.rank());
  double sum_ = 0, squares_ = 0;
};

}  // namespace

Value make_operand(Value key, Role role, const Shape& shape) {
  return floor(key.builder().uniform(key, static_cast<uint32_t>(role), shape) * 128) * (1.0 / 64) - 1;
}

Expected expected_at(const Problem& problem, Direction direction, const std::vector<int64_t>& index) {
  Sampler sampler(problem, index);
  if (direction == Direction::kForward) sampler.forward();
  if (direction == Direction::kDataGradient) sampler.data_gradient();
  if (direction == Direction::kWeightGradient) sampler.weight_gradient();
  return sampler.result();
}

}  // namespace cortado::sweep
