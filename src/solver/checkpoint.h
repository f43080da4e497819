#pragma once

#include "solver/progress.h"
#include "solver/snapshot_files.h"
#include "solver/training_job.h"

// From a started job to a Snapshot and back, with all that a resumed run needs to equal the unbroken one.
namespace cortado {

// No pass may be in flight. Throws a UserError if a weight is not finite.
Snapshot capture_snapshot(TrainingJob& training, const Progress& progress);
// Only the weights that a test sees, which are the averages if the solver keeps those.
Weights capture_model(TrainingJob& training, int iteration);

// The host memory that capturing and writing one will take. A run that `holds_one` to resume from has most of it
// already.
int64_t bytes_for_snapshots(const TrainingJob& training, bool holds_one);

// What a job must take over from a snapshot before it is made: the seed and the budget, unless they are given anew.
JobOptions options_for_resuming(JobOptions options, const caffe::SolverParameter& solver, const Snapshot& snapshot);
// Throws a UserError if the snapshot is not of this net and solver.
void restore_snapshot(const Snapshot& snapshot, TrainingJob& training, Progress& progress);

}  // namespace cortado
