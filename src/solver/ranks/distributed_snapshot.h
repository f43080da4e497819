#pragma once

#include <string>
#include <vector>

#include "solver/snapshot_files.h"
#include "solver/training_job.h"

// Ranks have the same weights and history, but each has its own recurrent carries and its own choice of algorithms.
// In a RunState, rank R's carries are the Net "train/rank R", and `tuning` has a part for each rank, between form
// feeds.
namespace cortado {

// All ranks call it together, with no pass in flight. Empty for a job of one process.
std::vector<std::string> gather_rank_states(TrainingJob& training);
// Completes the snapshot that rank 0 captured.
void add_rank_states(const std::vector<std::string>& states, Snapshot& snapshot);
// Leaves what this rank resumes from. On another number of ranks, recurrent carries start afresh.
void keep_own_rank_state(const Ranks* ranks, Snapshot& snapshot);

}  // namespace cortado
