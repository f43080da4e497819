#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/epilogue.h"

namespace cortado::cuda {

// The ways to run the ops of a fusion as one kernel. The ops and their BoundPlan must outlive this.
class Fusion {
 public:
  Fusion(const Device& device, const BoundPlan& bound, std::span<const Op> ops, bool tune);

  size_t size() const { return ops_.size(); }
  // To compile beforehand; none if this card has no such kernels.
  std::vector<std::string> texts() const;
  // `launches` run the ops one by one. Where one kernel is faster, it takes the place of the first of its ops, and the
  // others do nothing.
  void replace_if_faster(Device& device, std::span<Launch> launches) const;

 private:
  // A kernel for the last ops.
  struct Candidate {
    size_t ops;
    std::unique_ptr<FusedKernel> kernel;
  };
  void add(size_t ops, std::unique_ptr<FusedKernel> kernel);
  std::string problem_of(const Candidate& candidate) const;

  const BoundPlan& bound_;
  std::span<const Op> ops_;
  bool tune_;
  std::vector<Candidate> candidates_;  // without the prologue, and then with it
};

}  // namespace cortado::cuda
