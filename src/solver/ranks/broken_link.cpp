#include "solver/ranks/broken_link.h"

#include <glog/logging.h>

#include "proto/caffe.pb.h"
#include "ranks/ranks.h"
#include "solver/checkpoint.h"

namespace cortado {

void save_without_other_ranks(TrainingJob& training, Progress& progress, RestorePoint& point, SnapshotSeries& snapshots,
                              int last_saved) {
  if (!point.exists() || point.iteration() <= last_saved) return;
  try {
    training.job().engine().synchronize();
    point.go_to(point.iteration());
    point.drop();
    Snapshot captured = capture_snapshot(training, progress);
    captured.state.run->set_ranks(training.job().ranks()->size());
    snapshots.write_or_rescue(captured);
  } catch (const UserError& error) {
    LOG(WARNING) << "The run cannot be saved: " << error.message();
  }
}

}  // namespace cortado
