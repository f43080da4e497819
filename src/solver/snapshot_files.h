#pragma once

#include <optional>
#include <string>

#include "formats/weights/model_file.h"
#include "formats/weights/solver_state.h"

// Snapshots on the disk: PREFIX_iter_N.caffemodel and PREFIX_iter_N.solverstate, each with ".h5" in HDF5.
namespace cortado {

struct Snapshot {
  Weights weights;
  StoredSolverState state;
  std::string model_path, state_path;  // where it was read from
};

// Makes the prefix's folder, and throws the UserError that writing a snapshot there would.
void prepare_snapshot_folder(const std::string& prefix);
// For a run that starts afresh, and so would mix its snapshots with any that are there.
void warn_of_earlier_snapshots(const std::string& prefix);

// The model first, so that a state never exists without it.
void write_snapshot(const std::string& prefix, Snapshot snapshot);

// Finds the state's model too, also if the two were moved or renamed together.
Snapshot read_snapshot(const std::string& state_path);
// Warns of the damaged ones that it passes over.
std::optional<Snapshot> read_newest_snapshot(const std::string& prefix);

// Keeps the newest `keep` of the snapshots up to `iteration`. Later ones are another run's, and stay.
void remove_old_snapshots(const std::string& prefix, int iteration, int keep);

}  // namespace cortado
