#pragma once

#include <cstdint>
#include <vector>

#include "base/host_tensor.h"
#include "base/random.h"

namespace cortado {

// What a data layer hands to its Program for one forward pass: its feeds, such as pixel bytes and labels.
using Batch = std::vector<HostTensor>;

struct SourceOptions {
  Random random{0};  // already specific to the net and the layer, and the same on all ranks
  bool training = false;
  // In each round of `ranks` consecutive batches, this process takes batch number `rank`.
  int rank = 0;
  int ranks = 1;
  int threads = 0;  // that read and decode; 0 for one on each core
};

// Turns records into batches. What a batch holds follows from the options and the position alone.
// Opening one is cheap: threads start with the first next().
class Source {
 public:
  virtual ~Source() = default;

  // The feeds of the first batch. Later batches may have other shapes.
  virtual std::vector<TensorSpec> specs() const = 0;
  // The feeds that memory is planned for, where the source knows of larger batches than its first.
  virtual std::vector<TensorSpec> largest_specs() const { return specs(); }

  // Blocks until the batch is ready. Throws a UserError that names a bad record.
  virtual Batch next() = 0;
  // Hands back a batch that has been copied. Later batches reuse its memory, and so touch no new pages.
  virtual void recycle(Batch&& /*used*/) {}

  // Records consumed by all ranks together, over all epochs. Batches that are only prefetched do not count.
  virtual int64_t position() const = 0;
  virtual void seek(int64_t position) = 0;

  // Whether every batch is the same, as with one whole graph. It is then read and uploaded once.
  virtual bool is_constant() const { return false; }
};

}  // namespace cortado
