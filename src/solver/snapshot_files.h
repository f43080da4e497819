#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/weights/model_file.h"
#include "formats/weights/solver_state.h"

// Snapshots on the disk: PREFIX_iter_N.caffemodel and PREFIX_iter_N.solverstate, each with ".h5" in HDF5.
namespace cortado {

struct Snapshot {
  Weights weights;
  StoredSolverState state;
  std::string model_path, state_path;  // where it was read from
};

std::string model_path(const std::string& prefix, int iteration, FileFormat format);
std::string state_path(const std::string& prefix, int iteration, FileFormat format);

// Makes the prefix's folder, and throws the UserError that writing a snapshot there would.
void prepare_snapshot_folder(const std::string& prefix);
// The files of the highest iteration that has any of that kind, "caffemodel" or "solverstate".
std::vector<std::string> newest_files(const std::string& prefix, const std::string& kind);
// For a run that starts afresh, and so would mix its snapshots with any that are there.
void warn_of_earlier_snapshots(const std::string& prefix);

// A snapshot is written in two steps, so that a state never exists without its model. The first notes the model's path
// and checksum in the state.
void write_model(const std::string& prefix, Snapshot& snapshot);
void write_state(const std::string& prefix, const Snapshot& snapshot);

// Finds the state's model too, also if the two were moved or renamed together.
Snapshot read_snapshot(const std::string& path);
// Warns of the damaged ones that it passes over.
std::optional<Snapshot> read_newest_snapshot(const std::string& prefix);

}  // namespace cortado
