#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "cortado/error.h"
#include "data/source.h"

namespace cortado {

// This many batches are read ahead even if they are very large.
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

// A read can block for ever, as on a network mount that has gone. No thread can be taken out of it, only left behind.

class ReadAbandoned : public UserError {
 public:
  ReadAbandoned() : UserError("a read of the data does not end") {}
};

// From now on, next() throws ReadAbandoned once it has waited that long. A signal handler may call this.
constexpr std::chrono::milliseconds kNoWaitLimit = std::chrono::milliseconds::max();
void limit_waits_for_batches(std::chrono::milliseconds limit);
// Whether a thread that was left behind is still in its read. It may hold a lock that the handlers of exit() need.
bool has_stuck_readers();

}  // namespace cortado
