#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "data/source.h"

namespace cortado {

// However large they are.
constexpr int64_t kLeastBatchesAhead = 3;

// Makes the batch that starts at any position. Several threads call it at once, for one batch or for several.
class BatchMaker {
 public:
  virtual ~BatchMaker() = default;
  virtual std::vector<TensorSpec> specs_at(int64_t position) const = 0;
  virtual std::vector<TensorSpec> largest_specs() const { return specs_at(0); }
  // Writes every byte of the samples [begin, end) of a batch that has those specs.
  virtual void fill(int64_t position, int begin, int end, Batch& batch) const = 0;
};

// A Source whose threads keep several batches ready. They share each large batch, so that memory does not grow with
// their number. An error is thrown when its batch is due, and is that of the batch's first bad sample.
std::unique_ptr<Source> prefetch(std::unique_ptr<BatchMaker> maker, int batch_size, const SourceOptions& options);

}  // namespace cortado
