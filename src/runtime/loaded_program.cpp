#include "runtime/loaded_program.h"

#include <algorithm>

#include "cortado/error.h"
#include "memory/tails.h"

namespace cortado {
namespace {

// The ops [begin, end), with all buffers where they were.
Plan cut_out(Plan plan, size_t begin, size_t end) {
  const auto trim = [&](auto& by_op) {
    by_op.erase(by_op.begin() + static_cast<int64_t>(end), by_op.end());
    by_op.erase(by_op.begin(), by_op.begin() + static_cast<int64_t>(begin));
  };
  trim(plan.program.ops);
  trim(plan.scratch);
  CORTADO_ASSERT(find_call(plan.program) < 0);
  return plan;
}

}  // namespace

LoadedProgram::LoadedProgram(Plan planned, int caller_program, int call_depth)
    : plan(std::move(planned)), call(find_call(plan.program)), caller(caller_program), depth(call_depth) {
  for (BufferId id = 0; id < static_cast<BufferId>(plan.program.buffers.size()); ++id) {
    const Storage storage = plan.program.buffers[id].storage;
    if (storage == Storage::kInput && plan.placements[id].bytes > 0) inputs_.push_back(id);
    if (storage == Storage::kOutput) outputs_.push_back(id);
  }
}

void LoadedProgram::load(Backend& backend, bool tune) {
  std::vector<std::unique_ptr<Stretch>> loaded;
  for (int part = 0; part < (call < 0 ? 1 : 2); ++part) {
    Stretch& stretch = *loaded.emplace_back(std::make_unique<Stretch>());
    stretch.bound = bound;
    if (call >= 0) {
      stretch.plan = part == 0 ? cut_out(plan, 0, call) : cut_out(plan, call + 1, plan.program.ops.size());
      stretch.bound.plan = &stretch.plan;
    }
    stretch.executable = backend.load(stretch.bound, tune);
  }
  stretches = std::move(loaded);
}

void LoadedProgram::unload() {
  stretches.clear();
  bound = {};
}

std::vector<Upload> LoadedProgram::uploads(const Inputs& given) const {
  std::vector<Upload> result;
  result.reserve(inputs_.size());
  for (const BufferId id : inputs_) {
    const Buffer& buffer = plan.program.buffers[id];
    const auto input = std::find_if(given.begin(), given.end(), [&](auto& each) { return each.first == buffer.name; });
    CORTADO_ASSERT(input != given.end() && static_cast<int64_t>(input->second.size()) == buffer.bytes());
    result.push_back({bound.addresses[id], input->second});
  }
  return result;
}

std::vector<Download> LoadedProgram::downloads(Outputs& outputs) const {
  std::vector<Download> result;
  result.reserve(outputs_.size());
  for (const BufferId id : outputs_) {
    const Buffer& buffer = plan.program.buffers[id];
    std::vector<float>& values = outputs[buffer.name];
    values.resize(buffer.count);
    if (buffer.count > 0) result.push_back({bound.addresses[id], std::as_writable_bytes(std::span(values))});
  }
  return result;
}

const View& LoadedProgram::call_operand(size_t operand) const {
  const Op& op = plan.program.ops.at(call);
  return operand < op.inputs.size() ? op.inputs[operand] : op.outputs.at(operand - op.inputs.size());
}

}  // namespace cortado
