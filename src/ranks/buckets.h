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

  // Replaces each value by its sum over the ranks, in one op.
  void sum_together(std::vector<Value*> values);
  // The same in a few ops, of which the first can run while later values are still being computed.
  void sum_in_order(const std::vector<Value*>& values);

 private:
  const Ranks& ranks_;
  Builder& builder_;
  Value previous_sum_;
};

}  // namespace cortado
