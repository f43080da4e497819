#pragma once

#include <string>

#include "report/runs/event_file.h"
#include "solver/observer.h"

namespace cortado {

// Gives TensorBoard the figures that the log has.
class MetricsWriter final : public SolverObserver {
 public:
  MetricsWriter(const std::string& folder, int first_iteration, int max_iteration, int display);

  void iteration_finished(int iteration, double loss, float rate) override;
  void displayed(int iteration, double loss, const Net& net, const Scores& scores) override;
  void tested(int iteration, size_t test_net, const Net& net, const Scores& scores) override;

 private:
  EventFile file_;
  int interval_;
  bool displays_;
};

}  // namespace cortado
