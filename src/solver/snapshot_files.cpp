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

const char* name_of_format(FileFormat format) { return format == FileFormat::kHdf5 ? "HDF5" : "binary proto"; }

// The files of one kind by iteration, the newest first.
std::map<int, std::vector<std::string>, std::greater<>> list_files(const std::string& prefix, const std::string& kind) {
  const fs::path start = prefix + "_iter_";
  const std::string stem = start.filename().string();
  std::map<int, std::vector<std::string>, std::greater<>> found;
  std::error_code problem;
  const fs::path folder = start.has_parent_path() ? start.parent_path() : ".";
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(stem)) continue;
    int iteration = -1;
    const std::string ending = std::from_chars(name.data() + stem.size(), name.data() + name.size(), iteration).ptr;
    if (iteration < 0) continue;
    const std::string path = (start.parent_path() / name).string();
    if (ending == "." + kind || ending == "." + kind + ".h5") found[iteration].push_back(path);
  }
  if (problem && problem != std::errc::no_such_file_or_directory) {
    throw UserError(Location{folder.string()}, "cannot list the snapshots in this folder: {}", problem.message());
  }
  return found;
}

std::string find_model(const std::string& state_file, const StoredSolverState& state) {
  std::vector<std::string> candidates = {
      state.learned_net, (fs::path(state_file).parent_path() / fs::path(state.learned_net).filename()).string()};
  constexpr std::string_view kEnding = ".solverstate";
  if (const size_t at = state_file.rfind(kEnding); at != std::string::npos) {
    candidates.push_back(std::string(state_file).replace(at, kEnding.size(), ".caffemodel"));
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
    throw UserError(Location{state_file}, "the model of this state, '{}', is missing", state.learned_net)
        .hint("keep a snapshot's two files in one folder");
  }
  throw UserError(Location{state_file},
                  "'{}' is not the model that was saved with this state: it is damaged, or was replaced", other_model)
      .hint("resume from another snapshot, or start from that model with --weights");
}

}  // namespace

std::string model_path(const std::string& prefix, int iteration, FileFormat format) {
  return path_of(prefix, iteration, "caffemodel", format);
}

std::string state_path(const std::string& prefix, int iteration, FileFormat format) {
  return path_of(prefix, iteration, "solverstate", format);
}

void prepare_snapshot_folder(const std::string& prefix) {
  const std::string path = model_path(prefix, 0, FileFormat::kBinaryProto);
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

std::vector<std::string> newest_files(const std::string& prefix, const std::string& kind) {
  try {
    const auto files = list_files(prefix, kind);
    return files.empty() ? std::vector<std::string>() : files.begin()->second;
  } catch (const UserError&) {
    return {};  // a folder may be writable and not readable
  }
}

void warn_of_earlier_snapshots(const std::string& prefix) {
  try {
    for (const auto& [iteration, paths] : list_files(prefix, "solverstate")) {
      LOG(WARNING) << fmt::format(
          "An earlier run left snapshots, up to {}. This run writes over those that it reaches, but sets the last "
          "model aside, and --resume takes the highest iteration of either run. To keep the two apart, change "
          "snapshot_prefix.",
          paths.front());
      return;
    }
  } catch (const UserError& error) {
    LOG(WARNING) << error.message();  // a folder may be writable and not readable
  }
}

void write_model(const std::string& prefix, Snapshot& snapshot) {
  StoredSolverState& state = snapshot.state;
  state.learned_net = model_path(prefix, state.iter, state.format);
  LOG(INFO) << "Snapshotting to " << name_of_format(state.format) << " file " << state.learned_net;
  write_weights(state.learned_net, snapshot.weights);
  const FileStamp stamp = stamp_of_file(state.learned_net);
  state.run->set_model_size(stamp.size);
  state.run->set_model_checksum(stamp.checksum);
}

void write_state(const std::string& prefix, const Snapshot& snapshot) {
  const StoredSolverState& state = snapshot.state;
  const std::string path = state_path(prefix, state.iter, state.format);
  LOG(INFO) << "Snapshotting solver state to " << name_of_format(state.format) << " file " << path;
  write_solver_state(path, state);
}

Snapshot read_snapshot(const std::string& path) {
  Snapshot snapshot{.state = read_solver_state(path), .state_path = path};
  snapshot.model_path = find_model(path, snapshot.state);
  snapshot.weights = read_weights(snapshot.model_path);
  return snapshot;
}

std::optional<Snapshot> read_newest_snapshot(const std::string& prefix) {
  for (const auto& [iteration, paths] : list_files(prefix, "solverstate")) {
    for (const std::string& path : paths) {
      try {
        return read_snapshot(path);
      } catch (const UserError& error) {
        LOG(WARNING) << "Passing over the snapshot " << path << ": " << error.message();
      }
    }
  }
  return std::nullopt;
}

}  // namespace cortado
