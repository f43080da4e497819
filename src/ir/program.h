#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "ir/op.h"
#include "ir/target.h"

namespace cortado {

enum class Storage : uint8_t {
  kTemporary,  // written once, then read
  kWorkspace,  // one op's scratch memory
  kInput,      // given by the host at each run
  kOutput,     // handed to the host after each run
  kState,      // outlives a run, and is shared by name between the Programs of a job
};

// What a piece of state is, for the ledger.
enum class StateRole : uint8_t { kWeights, kGradients, kHistory, kAverages, kOther };

struct Buffer {
  Storage storage = Storage::kTemporary;
  DType dtype = DType::kF32;
  int64_t count = 0;
  // The key of state, an input or an output. For a temporary, the user's blob that it holds, if any.
  std::string name;
  int layer = -1;
  StateRole role = StateRole::kOther;
  // What state starts as, if not zeros.
  std::shared_ptr<const std::vector<float>> initial;
  // All readers must see the stored numbers, so its expression may not be inlined.
  bool settled = false;
  // It holds a parameter's gradient.
  bool is_gradient = false;
  // The buffer whose numbers it holds again, if it is recomputed.
  BufferId repeat_of = kNoBuffer;
  // For state of a tail that is really an operand of its CallOp: its place among that op's inputs and then outputs.
  int call_operand = -1;
  // For state whose size may differ between Programs. It has an allocation of its own, which can grow.
  bool resizable = false;

  int64_t bytes() const { return count * size_of(dtype); }
  bool in_arena() const { return storage != Storage::kState; }
  bool is_job_state() const { return storage == Storage::kState && call_operand < 0; }
};

// A list of ops that runs from first to last.
struct Program {
  std::string name;
  Target target;
  std::vector<std::string> layers;
  std::vector<Buffer> buffers;
  std::vector<Op> ops;
  // Whether it would have been traced otherwise under Target::minimize_memory.
  bool traded_memory_for_speed = false;
  // Whether it runs within the CallOp of another Program. In a job's list, that is the one before it.
  bool is_tail = false;

  BufferId add_buffer(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return static_cast<BufferId>(buffers.size()) - 1;
  }
  // The layer's name, or "solver" for -1.
  const std::string& layer_name(int layer) const;
  int64_t bytes_of(const View& view) const {
    return view.is_index() ? 0 : view.footprint() * size_of(buffers[view.buffer].dtype);
  }
};

// "convolution", "max_pool_gradient", "map+reduce"...
std::string op_name(const Op& op);
// One line for each op.
std::string to_string(const Program& program);
// Asserts that views stay inside their buffers, and that nothing is read before it is written.
void verify(const Program& program);

// The least that an op must move and compute.
struct OpCost {
  int64_t bytes = 0;
  int64_t flops = 0;  // of convolutions and matrix products only
};
OpCost cost_of(const Program& program, const Op& op);

}  // namespace cortado
