#include "solver/snapshot_series.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "cortado/error.h"
#include "formats/hdf5.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;

// PREFIX_WORD, or PREFIX_WORD2 and so on: the first that has no model of this snapshot's iteration.
std::string unused_prefix(const std::string& prefix, const char* word, const StoredSolverState& state) {
  std::string candidate = fmt::format("{}_{}", prefix, word);
  for (int number = 2; path_exists(model_path(candidate, state.iter, state.format)); ++number) {
    candidate = fmt::format("{}_{}{}", prefix, word, number);
  }
  return candidate;
}

bool holds(const std::string& path, const FileStamp& stamp) {
  try {
    return is_plain_file(path) && stamp_of_file(path) == stamp;
  } catch (const UserError&) {
    return false;
  }
}

FileStamp stamp_of_model(const Snapshot& snapshot) {
  return {snapshot.state.run->model_size(), snapshot.state.run->model_checksum()};
}

// Makes a folder that only its owner can enter. Returns an empty path if that fails.
fs::path make_temporary_folder() {
  std::error_code problem;
  std::string folder = fs::temp_directory_path(problem) / "cortado-XXXXXX";
  return !problem && mkdtemp(folder.data()) != nullptr ? folder : "";
}

bool rescue(const std::string& prefix, Snapshot& snapshot) {
  const StoredSolverState& state = snapshot.state;
  const std::string elsewhere = unused_prefix(prefix, "rescued", state);
  try {
    write_model(elsewhere, snapshot);
    write_state(elsewhere, snapshot);
  } catch (const UserError&) {
    std::error_code ignored;
    fs::remove(model_path(elsewhere, state.iter, state.format), ignored);
    return false;
  }
  LOG(WARNING) << "The run is saved outside its snapshot_prefix. Go on with --snapshot="
               << state_path(elsewhere, state.iter, state.format);
  return true;
}

}  // namespace

SnapshotSeries::SnapshotSeries(const caffe::SolverParameter& solver, bool protects_models)
    : prefix_(solver.snapshot_prefix()),
      format_(solver.snapshot_format() == caffe::SolverParameter::HDF5 ? FileFormat::kHdf5 : FileFormat::kBinaryProto),
      keep_(solver.snapshot_keep()),
      protects_models_(protects_models) {}

void SnapshotSeries::claim() {
  prepare_snapshot_folder(prefix_);
  if (!lock_) lock_.emplace(prefix_);
  if (!std::exchange(has_claimed_, true)) protect(newest_files(prefix_, "caffemodel"));
}

void SnapshotSeries::protect(const std::vector<std::string>& models) {
  protected_.insert(protected_.end(), models.begin(), models.end());
}

bool SnapshotSeries::is_protected(const std::string& model) const {
  std::error_code missing;
  const auto is_model = [&](const std::string& path) { return fs::equivalent(path, model, missing); };
  return is_plain_file(model) && (protects_models_ || std::any_of(protected_.begin(), protected_.end(), is_model));
}

void SnapshotSeries::take_over_from(const Snapshot& snapshot) {
  if (keep_ == 0 || !snapshot.state.run) return;
  for (const caffe::RunState::WrittenSnapshot& written : snapshot.state.run->removable()) {
    // Another run may have written over it since.
    const FileStamp stamp{written.model_size(), written.model_checksum()};
    for (const FileFormat format : {FileFormat::kBinaryProto, FileFormat::kHdf5}) {
      if (holds(model_path(prefix_, written.iter(), format), stamp))
        removable_.push_back({written.iter(), format, stamp});
    }
  }
}

bool SnapshotSeries::has_model(int iteration) const { return path_exists(model_path(prefix_, iteration, format_)); }

// The older model may be all that is left of a finished run whose solverstate was deleted.
void SnapshotSeries::write_model_beside_older(Snapshot& snapshot) {
  const StoredSolverState& state = snapshot.state;
  const std::string path = model_path(prefix_, state.iter, state.format);
  const std::string aside = model_path(unused_prefix(prefix_, "replaced", state), state.iter, state.format);
  const FileStamp older = stamp_of_file(path);
  std::error_code problem;
  fs::create_hard_link(fs::canonical(path), aside, problem);
  if (problem) fs::copy_file(path, aside, problem);
  if (problem) throw UserError(Location{aside}, "cannot set the older model aside: {}", problem.message());
  try {
    write_model(prefix_, snapshot);
  } catch (const UserError&) {
    if (holds(path, older)) fs::remove(aside, problem);
    throw;
  }
  if (stamp_of_model(snapshot) == older) {
    fs::remove(aside, problem);
  } else {
    LOG(WARNING) << path << " held a model of an earlier run. That one is kept as " << aside;
  }
}

void SnapshotSeries::write(Snapshot& snapshot) {
  if (format_ == FileFormat::kHdf5 && is_hdf5_library_stuck()) {
    LOG(WARNING) << "A read that does not end holds the HDF5 library, so the snapshot is a binary one.";
    format_ = FileFormat::kBinaryProto;
  }
  snapshot.weights.format = snapshot.state.format = format_;
  claim();
  const int iteration = snapshot.state.iter;
  if (is_protected(model_path(prefix_, iteration, format_))) {
    write_model_beside_older(snapshot);
  } else {
    write_model(prefix_, snapshot);
  }

  std::deque<Written> removable = removable_;
  std::erase_if(removable, [&](const Written& written) { return written.iteration >= iteration; });
  if (keep_ > 0) removable.push_back({iteration, format_, stamp_of_model(snapshot)});
  for (const Written& written : removable) {
    caffe::RunState::WrittenSnapshot& stored = *snapshot.state.run->add_removable();
    stored.set_iter(written.iteration);
    stored.set_model_size(written.model.size);
    stored.set_model_checksum(written.model.checksum);
  }
  write_state(prefix_, snapshot);
  removable_ = std::move(removable);
}

void SnapshotSeries::write_or_rescue(Snapshot& snapshot) {
  try {
    write(snapshot);
    // --resume would take a later snapshot that an earlier run has left.
    const std::string state = state_path(prefix_, snapshot.state.iter, format_);
    const auto is_own = [&](const std::string& path) {
      return fs::path(path).filename() == fs::path(state).filename();
    };
    const bool is_newest = std::ranges::any_of(newest_files(prefix_, "solverstate"), is_own);
    LOG(INFO) << "The run is saved at iteration " << snapshot.state.iter << ", and "
              << (is_newest ? "--resume" : "--snapshot=" + state) << " goes on from there.";
  } catch (const UserError&) {
    snapshot.state.run->clear_removable();
    const fs::path name = fs::path(prefix_).filename();
    if (rescue(name, snapshot)) return;
    const fs::path folder = make_temporary_folder();
    if (folder.empty()) throw;
    if (rescue(folder / name, snapshot)) return;
    std::error_code ignored;
    fs::remove(folder, ignored);
    throw;
  }
}

void SnapshotSeries::remove_superseded() {
  for (; removable_.size() > keep_; removable_.pop_front()) {
    const Written& oldest = removable_.front();
    for (const std::string& path :
         {state_path(prefix_, oldest.iteration, oldest.format), model_path(prefix_, oldest.iteration, oldest.format)}) {
      std::error_code problem;
      fs::remove(path, problem);
      if (problem) LOG(WARNING) << "Cannot remove the old snapshot " << path << ": " << problem.message();
    }
  }
}

}  // namespace cortado
