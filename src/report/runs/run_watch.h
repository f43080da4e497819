#pragma once

#include <memory>
#include <string>
#include <vector>

#include "solver/observer.h"

namespace cortado {

class Solver;

// Shows a run for as long as it lives: by a summary and a progress line if stderr is a terminal, and to TensorBoard if
// a folder is named.
class RunWatch {
 public:
  RunWatch(Solver& solver, const std::string& metrics_folder);

 private:
  std::vector<std::unique_ptr<SolverObserver>> observers_;
};

}  // namespace cortado
