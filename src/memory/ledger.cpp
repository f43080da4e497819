#include "memory/ledger.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "cortado/error.h"

namespace cortado {
namespace {

// How the ops of a Program use one buffer.
struct Usage {
  const Op* writer = nullptr;  // the first
  size_t slot = 0;             // among the writer's outputs
  Shape shape;                 // of a view that covers the buffer
  bool read_after_forward = false;
};

std::vector<Usage> find_usage(const Program& program) {
  std::vector<Usage> usage(program.buffers.size());
  const auto note_shape = [&](const View& view) {
    Shape& shape = usage[view.buffer].shape;
    const int64_t count = program.buffers[view.buffer].count;
    if (view.shape.count() != count || view.footprint() != count) return;
    // join_channels() writes the channels in runs, which the user's blob does not have.
    const bool had_runs = view.shape.rank() > 2 && shape.rank() == view.shape.rank() + 1 &&
                          shape == view.shape.with(1, shape[1]).append(shape[-1]);
    if (shape.rank() == 0 || had_runs) shape = view.shape;
  };
  for (const Op& op : program.ops) {
    for (const View& view : op.inputs) {
      if (view.is_index()) continue;
      note_shape(view);
      if (op.stage == Stage::kBackward || op.recomputed) usage[view.buffer].read_after_forward = true;
    }
    for (size_t slot = 0; slot < op.outputs.size(); ++slot) {
      note_shape(op.outputs[slot]);
      Usage& use = usage[op.outputs[slot].buffer];
      if (use.writer != nullptr) continue;
      use.writer = &op;
      use.slot = slot;
    }
    if (op.workspace != kNoBuffer) usage[op.workspace].writer = &op;
  }
  return usage;
}

Part part_of_state(StateRole role) {
  constexpr Part kByRole[] = {Part::kWeights, Part::kGradients, Part::kHistory, Part::kAverages, Part::kOtherState};
  return kByRole[static_cast<int>(role)];
}

// Whether it makes a packed, padded or narrowed copy of weights.
bool copies_weights(const Program& program, const Op& op, const Buffer& result) {
  int64_t weights = 0;
  int64_t others = 0;
  for (const View& view : op.inputs) {
    if (view.is_index()) continue;
    const Buffer& buffer = program.buffers[view.buffer];
    const bool is_weights = buffer.storage == Storage::kState && buffer.role == StateRole::kWeights;
    (is_weights ? weights : others) += buffer.count;
  }
  constexpr int kMostPadding = 16;
  return op.as<MapOp>() != nullptr && weights > others && result.count <= kMostPadding * weights;
}

Part part_of(const Program& program, const Buffer& buffer, const Usage& use) {
  if (buffer.storage == Storage::kState) return part_of_state(buffer.role);
  if (buffer.storage == Storage::kWorkspace) return Part::kWorkspace;
  if (buffer.storage == Storage::kInput) return Part::kInputs;
  if (buffer.is_gradient) return Part::kGradients;
  const bool is_forward = use.writer != nullptr && use.writer->stage == Stage::kForward && !use.writer->recomputed;
  const bool is_kept = is_forward && use.read_after_forward && !copies_weights(program, *use.writer, buffer);
  return is_kept ? Part::kActivations : Part::kTemporaries;
}

// For a value that fusion has left without a blob's name.
std::string role_of(const Program& program, const Buffer& buffer, const Usage& use) {
  const Op& op = *use.writer;
  if (op.stage == Stage::kUpdate) return "value for the update";
  const bool is_forward = op.stage == Stage::kForward || op.recomputed;
  if ((op.as<PoolOp>() != nullptr || op.as<RegionPoolOp>() != nullptr) && use.slot == 1) return "pooling positions";
  if (const auto* map = op.as<MapOp>(); map != nullptr && map->results[use.slot].reduction != Reduction::kNone) {
    return is_forward ? "statistics" : "sums of gradients";
  }
  if (!is_forward) return "gradient within the layer";
  if (buffer.dtype == DType::kU8) return "mask";
  if (copies_weights(program, op, buffer)) return "working copy of weights";
  if (op.as<ConvolutionOp>() != nullptr) return "result of the convolution";
  return op.as<MatmulOp>() != nullptr ? "result of the product" : "value within the layer";
}

std::string describe(const Program& program, const Buffer& buffer, const Usage& use) {
  if (buffer.storage == Storage::kState) {
    constexpr const char* kByRole[] = {"weights", "gradient of weights", "solver history", "averaged weights", "state"};
    return kByRole[static_cast<int>(buffer.role)];
  }
  if (buffer.storage == Storage::kInput) return "input";
  if (buffer.storage == Storage::kOutput || use.writer == nullptr) return "result for the host";
  if (buffer.storage == Storage::kWorkspace && use.writer->as<CallOp>() != nullptr) return "arena of the later layers";
  if (buffer.storage == Storage::kWorkspace) return "workspace of " + op_name(*use.writer);
  if (buffer.is_gradient) return "gradient of weights";
  const bool is_forward = use.writer->stage == Stage::kForward || use.writer->recomputed;
  const std::string what = buffer.name.empty()
                               ? role_of(program, buffer, use)
                               : fmt::format("{} '{}'", is_forward ? "blob" : "gradient of", buffer.name);
  return use.writer->recomputed ? what + ", recomputed" : what;
}

// Adds what is alive in the arena at its peak, and counts the rest of the total as gaps.
void close_ledger(Ledger& ledger, const Plan& largest, int64_t staging_bytes, int64_t total_bytes) {
  for (const LedgerEntry& entry : entries_of(largest)) {
    if (entry.counts_at(largest.peak_op)) ledger[entry.part] += entry.bytes;
  }
  ledger[Part::kInputs] += staging_bytes;
  ledger[Part::kGaps] = total_bytes - ledger.total_bytes();
  CORTADO_ASSERT(ledger[Part::kGaps] >= 0);
}

}  // namespace

const char* key_of(Part part) {
  constexpr const char* kKeys[] = {"weights",     "gradients",   "history",   "averages", "other_state",
                                   "activations", "temporaries", "workspace", "staging",  "gaps"};
  return kKeys[static_cast<int>(part)];
}

const char* name_of(Part part) {
  constexpr const char* kNames[] = {"Weights",           "Gradients",   "Solver history",
                                    "Averaged weights",  "Other state", "Activations kept for backward",
                                    "Temporaries",       "Workspace",   "Inputs and staging",
                                    "Alignment and gaps"};
  return kNames[static_cast<int>(part)];
}

int64_t Ledger::total_bytes() const { return std::accumulate(bytes_.begin(), bytes_.end(), int64_t{0}); }

std::vector<LedgerEntry> entries_of(const Plan& plan) {
  const Program& program = plan.program;
  const std::vector<Usage> usage = find_usage(program);
  std::vector<LedgerEntry> entries;
  for (size_t id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (!buffer.is_job_state() && plan.placements[id].bytes == 0) continue;
    const Usage& use = usage[id];
    entries.push_back({.part = part_of(program, buffer, use),
                       .layer = buffer.layer,
                       .what = describe(program, buffer, use),
                       .dtype = buffer.dtype,
                       .shape = use.shape.count() == buffer.count ? use.shape : Shape{buffer.count},
                       .bytes = buffer.bytes(),
                       .placement = plan.placements[id]});
  }
  return entries;
}

const Plan& largest_plan(std::span<const Plan> plans) {
  CORTADO_ASSERT(!plans.empty());
  return *std::max_element(plans.begin(), plans.end(),
                           [](const Plan& a, const Plan& b) { return a.arena_bytes < b.arena_bytes; });
}

Ledger ledger_of(std::span<const Plan> plans) {
  Ledger ledger;
  std::unordered_set<std::string_view> counted;
  int64_t state_bytes = 0;
  int64_t staging_bytes = 0;
  for (const Plan& plan : plans) {
    staging_bytes = std::max(staging_bytes, plan.staging_bytes);
    for (const Buffer& buffer : plan.program.buffers) {
      if (!buffer.is_job_state() || !counted.insert(buffer.name).second) continue;
      ledger[part_of_state(buffer.role)] += buffer.bytes();
      state_bytes += aligned(buffer.bytes());
    }
  }
  const Plan& largest = largest_plan(plans);
  close_ledger(ledger, largest, staging_bytes, state_bytes + staging_bytes + largest.arena_bytes);
  return ledger;
}

Ledger ledger_of(const JobPlan& job) {
  Ledger ledger;
  for (const Buffer& buffer : job.state) ledger[part_of_state(buffer.role)] += buffer.bytes();
  close_ledger(ledger, largest_plan(job.plans), job.staging_bytes, job.total_bytes());
  return ledger;
}

}  // namespace cortado
