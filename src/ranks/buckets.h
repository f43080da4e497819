#pragma once

#include <vector>

#include "ir/builder.h"
#include "ranks/ranks.h"

namespace cortado {

// Adds the AllReduceOps of one Program. What goes into each follows from the values' shapes alone, so ranks agree on it
// whatever their batches and memory plans are.
class Buckets {
 public:
  Buckets(const Ranks& ranks, Builder& builder) : ranks_(ranks), builder_(builder) {}

  // Replaces each value by its sum over the ranks. Large ones fill a few buckets in the order given, so that the first
  // can be summed while others are still being computed. `last` and the small ones are summed after them all.
  void sum(const std::vector<Value*>& values, std::vector<Value*> last);

 private:
  void sum_together(std::vector<Value*> values);

  const Ranks& ranks_;
  Builder& builder_;
  Value previous_sum_;
};

}  // namespace cortado
