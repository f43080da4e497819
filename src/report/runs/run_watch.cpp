#include "report/runs/run_watch.h"

#include "base/terminal.h"
#include "proto/caffe.pb.h"
#include "report/runs/metrics_writer.h"
#include "report/runs/progress_line.h"
#include "report/runs/run_summary.h"
#include "solver/solver.h"

namespace cortado {

RunWatch::RunWatch(Solver& solver, const std::string& metrics_folder) {
  TrainingJob& training = solver.training();
  const caffe::SolverParameter& settings = training.solver();
  if (training.train().runner->net().options().rank != 0) return;
  if (!metrics_folder.empty()) {
    observers_.push_back(
        std::make_unique<MetricsWriter>(metrics_folder, solver.iteration(), settings.max_iter(), settings.display()));
  }
  if (log_goes_to_terminal()) {
    log_run_summary(solver);
    observers_.push_back(std::make_unique<ProgressLine>(training.job(), solver.iteration(), settings.max_iter()));
  }
  for (const auto& observer : observers_) solver.add_observer(*observer);
}

}  // namespace cortado
