#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/weights/stored_blob.h"
#include "proto/caffe.pb.h"

namespace cortado {

// The content of a .solverstate.
struct StoredSolverState {
  int iter = 0;
  int current_step = 0;
  std::string learned_net;  // the model's path, as it was when written
  std::vector<StoredBlob> history;
  std::optional<caffe::RunState> run;  // absent from Caffe's own files
  FileFormat format = FileFormat::kBinaryProto;
};

// Binary or HDF5, told apart by content. A cut or damaged file is a UserError that names it. A file of Caffe's that is
// cut between two history blobs reads as a shorter history, so the caller compares the count with its net's.
StoredSolverState read_solver_state(const std::string& path);
StoredSolverState parse_solver_state(std::string_view binary_state, const std::string& file);

// Replaces the file atomically, in `state.format`.
void write_solver_state(const std::string& path, const StoredSolverState& state);

}  // namespace cortado
