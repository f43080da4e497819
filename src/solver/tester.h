#pragma once

#include <functional>
#include <optional>

#include "solver/stepper.h"

namespace cortado {

// Runs a solver's test nets. All ranks call it together.
class Tester {
 public:
  Tester(TrainingJob& training, Stepper& stepper);

  // Whether the tests of that iteration may change running statistics or recurrent carries.
  bool changes_state(int iteration) const;
  // Nothing if it was interrupted, which is asked before each pass.
  std::optional<Scores> run(size_t test_net, int iteration, const std::function<bool()>& interrupted);

 private:
  bool needs_statistics(int iteration) const;

  TrainingJob& training_;
  Stepper& stepper_;
  std::vector<bool> changes_state_;  // by test net
  int forward_kind_ = -1;            // of the train net, once it is needed
};

}  // namespace cortado
