#pragma once

#include <cstdint>
#include <vector>

#include "memory/plan.h"

namespace cortado {

// The sizes and times by which the planner chooses what to recompute. By default they are the Program's own.
class CostModel {
 public:
  // The size of the largest activation in a model that is free of the batch size.
  static constexpr int64_t kLargestActivation = kAlignment << 14;

  CostModel() = default;
  // The Program as it would be at the batch size where its largest activation has `reference_bytes`, in units of its
  // own. Activations are the values that grow with the batch. A net has the same costs in this model at every batch
  // size, and so gets the same choices. The model still holds after repeats have been added to the Program.
  static CostModel free_of_batch_size(const Program& program, int64_t reference_bytes);

  bool is_activation(const Program& program, BufferId id) const;
  int64_t bytes(const Program& program, BufferId id) const;
  // What find_lifetimes() gives, with the model's sizes.
  std::vector<Placement> lifetimes(const Program& program) const;
  // What the op reads and writes.
  int64_t bytes_moved(const Program& program, const Op& op) const;
  // Only ratios of these matter, and those are much the same on any recent card.
  double seconds(const Program& program, const Op& op) const;

 private:
  bool is_actual() const { return largest_bytes_ == 0; }
  int64_t scaled(int64_t amount) const;

  // By buffer, for those that are no repeats.
  std::vector<bool> is_activation_;
  std::vector<int64_t> sizes_;
  int64_t largest_bytes_ = 0;
};

}  // namespace cortado
