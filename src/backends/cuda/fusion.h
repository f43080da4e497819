#pragma once

#include <memory>
#include <span>
#include <string>

#include "backends/cuda/epilogue.h"

namespace cortado::cuda {

// The ways to run the ops of a fusion as one kernel. The ops and their BoundPlan must outlive this.
class Fusion {
 public:
  Fusion(const Device& device, const BoundPlan& bound, std::span<const Op> ops, bool tune);

  size_t size() const { return ops_.size(); }
  // To compile beforehand; empty if this card has no such kernel.
  std::string text() const;
  // `launches` run the ops one by one. Where one kernel is faster, the first becomes that, and the others do nothing.
  void replace_if_faster(Device& device, std::span<Launch> launches) const;

 private:
  const BoundPlan& bound_;
  std::span<const Op> ops_;
  bool tune_;
  std::unique_ptr<FusedKernel> kernel_;
};

}  // namespace cortado::cuda
