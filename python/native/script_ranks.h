#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ranks/ranks.h"
#include "solver/training_job.h"

namespace cortado::python {

class LateTransport;

// The processes of a script that trains on several devices. As in Caffe, each makes its solver first and connects it
// afterwards, so until then a rank answers for all.
class ScriptRanks {
 public:
  ScriptRanks(int rank, int size, std::optional<int> gpu);

  std::shared_ptr<const Ranks> ranks() const { return ranks_; }
  bool is_connected() const;

  // All ranks call these together. CPUs connect through MPI, and need no ticket.
  void connect(const std::string& ticket, TrainingJob& training);
  void share_first_weights(TrainingJob& training) const;
  // Of the weights' diffs and the running statistics.
  void take_means(TrainingJob& training);

 private:
  std::optional<int> gpu_;
  std::shared_ptr<LateTransport> transport_;
  std::shared_ptr<Ranks> ranks_;
  int means_pass_ = -1;
};

}  // namespace cortado::python
