#pragma once

#include <optional>

#include "job/scoring.h"
#include "solver/progress.h"
#include "solver/training_job.h"

namespace cortado {

// Whether the solver has a best_model or an early_stop_patience.
bool seeks_best_test(const caffe::SolverParameter& solver);

// Judges the tests of the first test net, for best_model and early stopping.
//
// The run's best result goes into snapshots, and is taken back with the run. The file may be ahead of it, or be of
// another run. So it carries its own result, and is compared anew before it is replaced.
class BestTest {
 public:
  // Refuses a best_score that the test net does not give.
  BestTest(TrainingJob& training, Progress& progress);

  // Makes the folder of best_model, or throws the UserError that writing it would.
  void prepare_file() const;
  // Of a test at the present iteration. All ranks call it, and the first writes the file.
  void judge(const Scores& scores);
  bool is_out_of_patience() const;
  // At the end of a run: logs its best test, and what the file holds.
  void conclude() const;

  // "the highest accuracy".
  std::string goal() const;

 private:
  // The run's own best, unless that was of another test.
  const caffe::TestResult* best() const;
  bool is_comparable(const caffe::TestResult& result) const;
  std::optional<caffe::TestResult> result_in_file() const;
  void write_if_better(const caffe::TestResult& result) const;

  TrainingJob& training_;
  Progress& progress_;
  int output_ = -1;         // in Net::outputs(); -1 for the whole loss
  caffe::TestResult kind_;  // the fields that all comparable results share
};

}  // namespace cortado
