#pragma once

#include <cstdint>
#include <optional>

#include "cortado/layer.h"

namespace cortado {

// The class labels in a layer's second bottom, lined up with the scores that they index: every Value here has the
// scores' shape with a 1 at the class axis, unless it says otherwise.
class Labels {
 public:
  // Refuses a layer unless its second bottom has one label for each set of scores.
  static void check_count(const Shapes& s, const Shape& scores, int axis);

  Labels(const Pass& pass, const Shape& scores, int axis, std::optional<int> ignored = std::nullopt);

  // 1 where the label is a class or is ignored, else 0.
  Value in_range() const;
  // Stops the run at a label that is neither a class nor ignored.
  void require_in_range(Forward& f) const;

  Value values() const { return values_; }
  // 0, 1, 2... along the class axis.
  Value classes() const { return iota(values_, scores_, axis_); }
  // In the scores' shape.
  Value one_hot() const { return equal(classes(), values_); }
  Value pick(Value scores) const { return gather(scores, axis_, values_); }

  // 0 where the label is ignored, else 1; null if none can be.
  Value counted() const { return counted_; }
  Value zero_ignored(Value x) const { return counted_ ? where(counted_, x, 0) : x; }

 private:
  Shape scores_;
  int axis_;
  Value values_, counted_;
};

// A score for which a label that is no class is a miss, as in Caffe. It warns of such a label, unless a loss reads the
// same labels: that loss either stops the run or ignores the label, which is then a void label and no mistake.
class LabelScore : public Layer {
 public:
  void leave_range_check_to_a_loss() { checks_range_ = false; }

 protected:
  bool checks_range() const { return checks_range_; }

 private:
  bool checks_range_ = true;
};

// The ignore_label of a LossParameter or an AccuracyParameter.
template <typename Options>
std::optional<int> ignored_label(const Options& options) {
  return options.has_ignore_label() ? std::optional<int>(options.ignore_label()) : std::nullopt;
}

}  // namespace cortado
