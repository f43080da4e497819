#pragma once

#include <map>
#include <string>
#include <vector>

#include "solver/training_job.h"

namespace cortado {

// A copy, on the host, of some of a job's state. No pass may be in flight while it is made or restored.
class SavedState {
 public:
  SavedState() = default;
  // The running statistics and recurrent carries of all nets.
  static SavedState of_forward_passes(Job& job);
  // All that lasts from one iteration to the next.
  static SavedState of_training(TrainingJob& training);

  void restore(Job& job) const;

 private:
  std::map<std::string, std::vector<float>> values_;
};

// Whether the weights and the history are fit to go on from. All ranks call it together.
bool has_finite_state(TrainingJob& training);

}  // namespace cortado
