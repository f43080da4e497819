#include "layers/labels.h"

namespace cortado {

void Labels::check_count(const Shapes& s, const Shape& scores, int axis) {
  if (axis >= scores.rank()) {
    throw UserError("bottom 0 ({}) has no axis {} to hold the classes", scores.to_string(), axis)
        .hint("the scores come first, then the labels");
  }
  const int64_t needed = scores.count() / scores[axis];
  if (const Shape& labels = s.bottom(1); labels.count() != needed) {
    const bool is_colour = labels.rank() == 4 && labels[1] == 3 && labels.count() == 3 * needed && needed > labels[0];
    throw UserError("scores of {} with classes along axis {} need {} labels, but bottom 1 ({}) has {}",
                    s.bottom(0).to_string(), axis, needed, s.bottom(1).to_string(), s.bottom(1).count())
        .hint(is_colour ? "the label images have the three channels of a colour image: read them with 'is_color: "
                          "false', or convert them with --gray"
                        : "the scores come first, then the labels, which are class numbers and not one-hot rows");
  }
}

Labels::Labels(const Pass& pass, const Shape& scores, int axis, std::optional<int> ignored)
    : scores_(scores),
      axis_(scores.canonical_axis(axis)),
      values_(trunc(reshape(exact(pass.bottom(1)), scores.with(axis, 1)))) {
  if (ignored) counted_ = not_equal(values_, *ignored);
}

Value Labels::in_range() const {
  const Value is_class = greater_equal(values_, 0) * less(values_, static_cast<double>(scores_[axis_]));
  return counted_ ? where(counted_, is_class, 1) : is_class;
}

void Labels::require_in_range(Forward& f) const {
  const int64_t count = scores_[axis_];
  f.require(in_range(), values_,
            fmt::format("label {{}} is out of range: there are {} classes, numbered 0 to {}", count, count - 1));
}

}  // namespace cortado
