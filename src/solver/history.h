#pragma once

#include <vector>

#include "solver/snapshot_files.h"
#include "solver/training_job.h"

// The update rule's history, from a started job into a solverstate and back.
namespace cortado {

bool all_finite(const std::vector<float>& values);

// In Caffe's order, and with the name of each blob. The state must have its record of the run.
void capture_history(TrainingJob& training, StoredSolverState& state);
// Matches blobs by layer name, and warns of the layers that have no history. Throws a UserError if the history is not
// of this net and solver.
void restore_history(const Snapshot& snapshot, TrainingJob& training);
// If the snapshot's model holds averages, the weights that training goes on from are in its history.
void restore_unaveraged_weights(const Snapshot& snapshot, TrainingJob& training);

}  // namespace cortado
