#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "backends/backend.h"

namespace cortado {

// Tells whether a kernel computes a convolution, before the tuner may choose it. It fills the op's inputs with a known
// pattern of 1 and -1, which every type holds exactly, and works out some of the results on the host. That catches a
// kernel that does nothing or something else, but hardly one that is wrong in only a few places. The last terms of a
// long weight gradient are larger, so that their loss shows too.
class ConvolutionCheck {
 public:
  // Copies within the device, or between it and the host, and waits.
  using Copy = std::function<void(std::byte* to, const std::byte* from, size_t bytes)>;

  // Overwrites the op's inputs.
  ConvolutionCheck(const BoundPlan& bound, const Op& op, Copy copy);

  // `run` computes the op's result. Says what is wrong with it, or nothing.
  std::string fault_of(const std::function<void()>& run) const;
  // Gives the inputs that lie outside the arena their values back.
  void restore_state() const;

 private:
  struct Sample {
    int64_t offset = 0;  // in the result, in elements
    double value = 0, tolerance = 0;
  };
  void fill(size_t input);

  const BoundPlan& bound_;
  const Op& op_;
  Copy copy_;
  std::vector<Sample> samples_;
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> saved_state_;
};

}  // namespace cortado
