#include "formats/weights/solver_state.h"

#include <zlib.h>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "formats/file_kind.h"
#include "formats/hdf5.h"
#include "formats/weights/blob_encoding.h"
#include "formats/wire.h"

namespace cortado {
namespace {

using State = caffe::SolverState;

constexpr const char* kRunDataset = "cortado_run";

caffe::RunState decode_run(std::string_view bytes) {
  caffe::RunState run;
  if (!run.ParseFromString(std::string(bytes))) throw UserError("its record of the run is damaged");
  check_format_version(run.format_version());
  return run;
}

uint32_t checksum_of(const std::vector<StoredBlob>& history) {
  uLong checksum = 0;
  for (const StoredBlob& blob : history) {
    if (blob.data.empty()) continue;  // zlib starts afresh at a null pointer
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(blob.data.data()), blob.data.size() * sizeof(float));
  }
  return checksum;
}

std::string encode_run(const StoredSolverState& state) {
  caffe::RunState run = *state.run;
  run.set_format_version(kStoredFormatVersion);
  run.set_history_count(state.history.size());
  run.set_history_checksum(checksum_of(state.history));
  return run.SerializeAsString();
}

int checked_counter(const char* name, int64_t value) {
  if (value < 0 || value > INT32_MAX) throw UserError("its {} is {}, which no run reaches", name, value);
  return static_cast<int>(value);
}

void check_whole(const StoredSolverState& state) {
  if (state.run && state.run->history_count() != state.history.size()) {
    throw UserError("the file is cut short or damaged: it has {} of its {} history blobs", state.history.size(),
                    state.run->history_count());
  }
  if (state.run && state.run->has_history_checksum() && state.run->history_checksum() != checksum_of(state.history)) {
    throw UserError("the file is damaged: its history does not match its checksum");
  }
}

StoredSolverState decode_state(std::string_view message) {
  StoredSolverState state;
  bool has_iter = false, has_step = false;
  while (!message.empty()) {
    const wire::Field field = wire::take_field(message);
    const auto integer = static_cast<int64_t>(field.integer);
    if (field.is_integer(State::kIterFieldNumber)) {
      state.iter = checked_counter("iteration", integer);
      has_iter = true;
    } else if (field.is_integer(State::kCurrentStepFieldNumber)) {
      state.current_step = checked_counter("current_step", integer);
      has_step = true;
    } else if (field.is_bytes(State::kLearnedNetFieldNumber)) {
      state.learned_net = field.bytes;
    } else if (field.is_bytes(State::kHistoryFieldNumber)) {
      state.history.push_back(decode_blob(field.bytes));
    } else if (field.is_bytes(State::kRunFieldNumber)) {
      state.run = decode_run(field.bytes);
      // Protocol Buffers puts this field last, so a script has saved the file, and may have meant to change it.
      if (!state.history.empty()) state.run->clear_history_checksum();
    } else if (field.is_integer(State::kLearnedNetFieldNumber)) {
      throw UserError("it does not start like one");
    }
  }
  // Caffe's oldest files have no current_step.
  if (!has_iter || (state.run && !has_step)) throw UserError("the file is cut short or damaged");
  check_whole(state);
  return state;
}

StoredSolverState read_hdf5_state(const std::string& path) {
  const Hdf5Reader file(path);
  if (!file.has("iter")) {
    throw UserError(Location{path}, "this HDF5 file holds no solver state: it has no dataset named 'iter'")
        .hint(file.is_group("data") ? "it holds weights, which go to --weights" : "");
  }
  StoredSolverState state{.format = FileFormat::kHdf5};
  try {
    state.iter = checked_counter("iteration", file.read_integer("iter"));
    state.current_step = checked_counter("current_step", file.read_integer("current_step"));
    if (file.has("learned_net")) state.learned_net = file.read_string("learned_net");
    if (file.has(kRunDataset)) state.run = decode_run(file.read_bytes(kRunDataset));
    for (size_t i = 0, count = file.list("history").size(); i < count; ++i) {
      const std::string dataset = fmt::format("history/{}", i);
      state.history.push_back({file.shape(dataset), file.read(dataset)});
    }
    check_whole(state);
  } catch (const UserError& error) {
    throw error.at({path});
  }
  return state;
}

void write_hdf5_state(const std::string& path, const StoredSolverState& state) {
  Hdf5Writer file(path);
  file.write_integer("iter", state.iter);
  file.write_string("learned_net", state.learned_net);
  file.write_integer("current_step", state.current_step);
  if (state.run) file.write_bytes(kRunDataset, encode_run(state));
  file.add_group("history");
  for (size_t i = 0; i < state.history.size(); ++i) {
    file.write(fmt::format("history/{}", i), state.history[i].shape, state.history[i].data);
  }
  file.commit();
}

}  // namespace

StoredSolverState parse_solver_state(std::string_view binary_state, const std::string& file) {
  try {
    StoredSolverState state = decode_state(binary_state);
    // An ONNX model starts with a number and a name too.
    if (state.history.empty() && !foreign_model_kind(binary_state).empty()) throw UserError("it holds no history");
    return state;
  } catch (const UserError& error) {
    throw unreadable(StoredKind::kSolverState, binary_state, file, error);
  }
}

StoredSolverState read_solver_state(const std::string& path) {
  return is_hdf5_file(path) ? read_hdf5_state(path) : parse_solver_state(read_file(path), path);
}

void write_solver_state(const std::string& path, const StoredSolverState& state) {
  if (state.format == FileFormat::kHdf5) return write_hdf5_state(path, state);
  AtomicFile file(path);
  // The run comes first, so that no cut can leave what looks like a whole file of Caffe's.
  if (state.run) file.write(wire::bytes_field(State::kRunFieldNumber, encode_run(state)));
  file.write(wire::integer_field(State::kIterFieldNumber, state.iter));
  file.write(wire::bytes_field(State::kLearnedNetFieldNumber, state.learned_net));
  const ByteSink sink = [&](std::string_view bytes) { file.write(bytes); };
  for (const StoredBlob& blob : state.history) EncodedBlob(blob).write_as_field(State::kHistoryFieldNumber, sink);
  file.write(wire::integer_field(State::kCurrentStepFieldNumber, state.current_step));
  file.commit();
}

}  // namespace cortado
