#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/input_file.h"
#include "solver/prefix_lock.h"
#include "solver/snapshot_files.h"

namespace cortado {

// The snapshots that one run writes under its prefix. With several ranks, only the first writes.
class SnapshotSeries {
 public:
  // A run that `protects_models` sets aside any other model that is in its way. Every run does so with the last model
  // of an earlier run.
  SnapshotSeries(const caffe::SolverParameter& solver, bool protects_models);

  // Makes the folder and takes the prefix, or throws the UserError that says why snapshots could not be written.
  void claim();
  void release() { lock_.reset(); }
  // These models too are set aside if they are in the way.
  void protect(const std::vector<std::string>& models);
  // For --resume, which goes on with the same run: snapshot_keep may remove what that has written so far.
  void take_over_from(const Snapshot& snapshot);

  bool has_model(int iteration) const;
  void write(Snapshot& snapshot);
  // For the last snapshot of a run. If the prefix cannot take it, it goes to the working directory or to the folder for
  // temporary files. Says how to go on from it.
  void write_or_rescue(Snapshot& snapshot);
  // Applies snapshot_keep.
  void remove_superseded();

 private:
  struct Written {
    int iteration = 0;
    FileFormat format = FileFormat::kBinaryProto;
    FileStamp model;
  };

  bool is_protected(const std::string& model) const;
  void write_model_beside_older(Snapshot& snapshot);

  std::string prefix_;
  FileFormat format_;
  size_t keep_;
  bool protects_models_;
  bool has_claimed_ = false;
  std::vector<std::string> protected_;
  std::optional<PrefixLock> lock_;
  std::deque<Written> removable_;  // the oldest first; empty without snapshot_keep
};

}  // namespace cortado
