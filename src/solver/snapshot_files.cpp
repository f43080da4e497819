#include "solver/snapshot_files.h"

#include <glog/logging.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "cortado/error.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;

std::string path_of(const std::string& prefix, int iteration, const char* kind, FileFormat format) {
  return fmt::format("{}_iter_{}.{}{}", prefix, iteration, kind, format == FileFormat::kHdf5 ? ".h5" : "");
}

struct SnapshotPaths {
  std::vector<std::string> states, models;
};

// By iteration, the newest first.
std::map<int, SnapshotPaths, std::greater<>> list_snapshots(const std::string& prefix) {
  const fs::path start = prefix + "_iter_";
  const std::string stem = start.filename().string();
  std::map<int, SnapshotPaths, std::greater<>> found;
  std::error_code problem;
  const fs::path folder = start.has_parent_path() ? start.parent_path() : ".";
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(stem)) continue;
    int iteration = -1;
    const std::string ending = std::from_chars(name.data() + stem.size(), name.data() + name.size(), iteration).ptr;
    if (iteration < 0) continue;
    const std::string path = (start.parent_path() / name).string();
    if (ending == ".solverstate" || ending == ".solverstate.h5") found[iteration].states.push_back(path);
    if (ending == ".caffemodel" || ending == ".caffemodel.h5") found[iteration].models.push_back(path);
  }
  if (problem && problem != std::errc::no_such_file_or_directory) {
    throw UserError(Location{folder.string()}, "cannot list the snapshots in this folder: {}", problem.message());
  }
  return found;
}

std::string find_model(const std::string& state_path, const StoredSolverState& state) {
  std::vector<std::string> candidates = {
      state.learned_net, (fs::path(state_path).parent_path() / fs::path(state.learned_net).filename()).string()};
  constexpr std::string_view kEnding = ".solverstate";
  if (const size_t at = state_path.rfind(kEnding); at != std::string::npos) {
    candidates.push_back(std::string(state_path).replace(at, kEnding.size(), ".caffemodel"));
  }
  std::string other_model;
  for (const std::string& path : candidates) {
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) continue;
    if (!state.run || !state.run->has_model_size()) return path;
    if (stamp_of_file(path) == FileStamp{state.run->model_size(), state.run->model_checksum()}) return path;
    other_model = path;
  }
  if (other_model.empty()) {
    throw UserError(Location{state_path}, "the model of this state, '{}', is missing", state.learned_net)
        .hint("keep a snapshot's two files in one folder");
  }
  throw UserError(Location{state_path},
                  "'{}' is not the model that was saved with this state: it is damaged, or was replaced", other_model)
      .hint("resume from another snapshot, or start from that model with --weights");
}

}  // namespace

void prepare_snapshot_folder(const std::string& prefix) {
  const std::string path = path_of(prefix, 0, "caffemodel", FileFormat::kBinaryProto);
  const fs::path folder = fs::path(path).parent_path();
  std::error_code problem;
  if (!folder.empty()) fs::create_directories(folder, problem);
  const char* advice = "set snapshot_prefix to a place that can be written";
  if (problem) {
    throw UserError("cannot make the folder '{}' for snapshots: {}", folder.string(), problem.message()).hint(advice);
  }
  try {
    check_writable(path);
  } catch (const UserError& error) {
    throw error.hint(advice);
  }
}

void warn_of_earlier_snapshots(const std::string& prefix) {
  try {
    for (const auto& [iteration, paths] : list_snapshots(prefix)) {
      if (paths.states.empty()) continue;
      LOG(WARNING) << fmt::format(
          "An earlier run left snapshots, up to {}. This run writes over those that it reaches, and --resume takes the "
          "highest iteration of either run. To keep the two apart, change snapshot_prefix.",
          paths.states.front());
      return;
    }
  } catch (const UserError& error) {
    LOG(WARNING) << error.message();  // a folder may be writable and not readable
  }
}

void write_snapshot(const std::string& prefix, Snapshot snapshot) {
  StoredSolverState& state = snapshot.state;
  const char* kind = state.format == FileFormat::kHdf5 ? "HDF5" : "binary proto";
  state.learned_net = path_of(prefix, state.iter, "caffemodel", state.format);
  LOG(INFO) << "Snapshotting to " << kind << " file " << state.learned_net;
  write_weights(state.learned_net, snapshot.weights);
  if (state.run) {
    const FileStamp stamp = stamp_of_file(state.learned_net);
    state.run->set_model_size(stamp.size);
    state.run->set_model_checksum(stamp.checksum);
  }
  const std::string state_path = path_of(prefix, state.iter, "solverstate", state.format);
  LOG(INFO) << "Snapshotting solver state to " << kind << " file " << state_path;
  write_solver_state(state_path, state);
}

Snapshot read_snapshot(const std::string& state_path) {
  Snapshot snapshot{.state = read_solver_state(state_path), .state_path = state_path};
  snapshot.model_path = find_model(state_path, snapshot.state);
  snapshot.weights = read_weights(snapshot.model_path);
  return snapshot;
}

std::optional<Snapshot> read_newest_snapshot(const std::string& prefix) {
  for (const auto& [iteration, paths] : list_snapshots(prefix)) {
    for (const std::string& path : paths.states) {
      try {
        return read_snapshot(path);
      } catch (const UserError& error) {
        LOG(WARNING) << "Passing over the snapshot " << path << ": " << error.message();
      }
    }
  }
  return std::nullopt;
}

void remove_old_snapshots(const std::string& prefix, int iteration, int keep) {
  int kept = 0;
  for (const auto& [number, paths] : list_snapshots(prefix)) {
    if (number > iteration) continue;
    if (kept < keep) {
      kept += paths.states.empty() || paths.models.empty() ? 0 : 1;
      continue;
    }
    for (const auto* group : {&paths.states, &paths.models}) {
      for (const std::string& path : *group) {
        std::error_code problem;
        fs::remove(path, problem);
        if (problem) LOG(WARNING) << "Cannot remove the old snapshot " << path << ": " << problem.message();
      }
    }
  }
}

}  // namespace cortado
