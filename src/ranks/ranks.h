#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cortado/ops.h"
#include "ranks/transport.h"

namespace cortado {

// The processes that train one net together, one for each device, as one of them sees it.
class Ranks {
 public:
  // With NCCL, sums stay on the GPUs. With MPI, messages go that way. Either may be null.
  Ranks(std::shared_ptr<Transport> mpi, std::shared_ptr<Transport> nccl);
  // Rank 0 of `size`, for Programs that are planned and never run.
  explicit Ranks(int size) : size_(size) {}

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Everybody's bytes, by rank. All ranks must call it, with no pass in flight.
  std::vector<std::string> all_gather(const std::string& own) const;
  // Rank 0's number, and the least of all, on the same terms.
  uint64_t first_of(uint64_t own) const;
  int64_t least_of(int64_t own) const;

  // Whether a launcher ends all ranks when one of them fails. A script's own processes have none.
  bool end_together() const { return end_together_; }
  void set_end_together(bool end_together) { end_together_ = end_together; }

  // See Transport.
  std::optional<UserError> broken_link() const;

  // For an AllReduceOp.
  CustomKernel sum_kernel() const;

 private:
  std::shared_ptr<Transport> mpi_, nccl_;
  int rank_ = 0, size_ = 1;
  bool end_together_ = true;
};

// Whether this process writes the job's files. Null stands for a job of one process.
inline bool is_first(const Ranks* ranks) { return ranks == nullptr || ranks->rank() == 0; }

}  // namespace cortado
