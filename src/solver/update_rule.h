#pragma once

#include <string_view>
#include <vector>

#include "cortado/ops.h"
#include "formats/caffe_fwd.h"

namespace cortado {

void check_update_rule(const caffe::SolverParameter& solver);

// The solver's `type` and regularisation: from one parameter's gradient to its change.
class UpdateRule {
 public:
  struct Operands {
    Value weights;
    Value gradient;  // clipped and averaged
    // The learning rate, and the same times rate_correction(). Both have lr_mult in them.
    Value rate, corrected_rate;
    float decay_mult = 1;
  };

  // `solver` has passed check_update_rule, and outlives this.
  explicit UpdateRule(const caffe::SolverParameter& solver);

  // History tensors for each parameter.
  int history_slots() const;
  // Whether the history stays zero while the rate does.
  bool history_holds_rate() const;
  bool holds_squares(int slot) const;
  // Whether the history of a solver of that `type` means what this one's does.
  bool can_go_on_from(std::string_view type) const;
  // Adam's correction for the history's start at zero; 1 for other rules.
  float rate_correction(int iteration) const;

  // How a step at this rate changes the first history tensor: h = keep * h + gain * sample, where the sample is the
  // gradient with decay, or for some rules its square.
  struct Memory {
    double keep = 0, gain = 0;
  };
  Memory memory(double rate) const;
  // The sample of a weight that only decay pulls on.
  double idle_sample(double weight, float decay_mult) const;

  // Returns what is subtracted from the weights, and replaces `history` by its next values.
  Value change(const Operands& operands, std::vector<Value>& history) const;

 private:
  const caffe::SolverParameter& solver_;
  int type_;
};

}  // namespace cortado
