#pragma once

#include "solver/restore_point.h"
#include "solver/snapshot_series.h"

namespace cortado {

// For rank 0, once the ranks have lost their connection. The aborted sums may have spoilt the weights, and no iteration
// can be replayed alone, so it writes the restore point, if that is later than `last_saved`. The recurrent state of the
// other ranks is lost. Its own failures are warnings.
void save_without_other_ranks(TrainingJob& training, Progress& progress, RestorePoint& point, SnapshotSeries& snapshots,
                              int last_saved);

}  // namespace cortado
