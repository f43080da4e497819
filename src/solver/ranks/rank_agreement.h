#pragma once

#include "solver/training_job.h"

// All ranks call these together. A rank that differs from rank 0 gets a UserError that says in what. A job of one
// process passes.
namespace cortado {

// Compares the nets, the solver and the options. Also refuses a train net that writes a file.
void check_ranks_have_one_job(TrainingJob& training, bool needs_one_seed = true);
// Once it has its first weights.
void check_ranks_start_alike(TrainingJob& training, int iteration);

}  // namespace cortado
