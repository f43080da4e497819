#pragma once

#include <cstddef>

namespace cortado {

class Net;
struct Scores;

// Watches a run. It is called between passes, so it has to be quick.
class SolverObserver {
 public:
  virtual ~SolverObserver() = default;

  // After every iteration, in order. The loss is the mean over average_loss iterations.
  virtual void iteration_finished(int iteration, double loss, float rate) = 0;
  // After a loss was logged. `scores` has no outputs for the loss that ends a run.
  virtual void displayed(int iteration, double loss, const Net& net, const Scores& scores) = 0;
  virtual void tested(int iteration, size_t test_net, const Net& net, const Scores& scores) = 0;
};

}  // namespace cortado
