#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/backend.h"
#include "memory/plan.h"

namespace cortado {

// The bytes of a Program's inputs, by name. Names that the Program does not read are passed over.
using Inputs = std::vector<std::pair<std::string, std::span<const std::byte>>>;
using Outputs = std::map<std::string, std::vector<float>>;

// The outputs of a run that may still be under way. They may be dropped unread.
class PendingOutputs {
 public:
  bool ready() const { return !run_ || run_->done(); }
  // Waits.
  Outputs& get();
  // Adds the outputs of another Program of the same pass, without waiting.
  void merge(Outputs more) { outputs_.merge(more); }

 private:
  friend class Engine;
  Outputs outputs_;
  std::unique_ptr<Run> run_;
};

// Does the work of a Program's CallOp. It may read the op's inputs, and must see to it that all its outputs are
// written, by itself or by running a tail.
using CallHandler = std::function<void()>;

struct LoadedProgram;

// Owns a job's device memory (state, staging and one arena) and runs its Programs on a backend. A backend never sees a
// CallOp: the ops before it and those after it are two Executables.
class Engine {
 public:
  // Allocates exactly job.total_bytes(). The job's plans become the Programs 0, 1, ...
  // A budget (0 is none) also binds the Programs that are added later.
  Engine(Backend& backend, JobPlan job, int64_t budget_bytes = 0);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Plans a further Program, as for a new input shape, and grows the memory if it must. Returns its number.
  // A tail names its caller, and may be added while that waits in its call.
  int add(Program program, int caller = -1);
  // Forgets a Program, whose tails must be removed too. The numbers of the others stay.
  void remove(int program);
  const Plan& plan(int program) const;

  // Chooses algorithms and compiles kernels now; otherwise the first run does.
  void prepare(int program);
  // Returns at once on a GPU, unless several runs are already queued or the Program has a CallOp.
  PendingOutputs run(int program, const Inputs& inputs, const CallHandler& call = nullptr);
  // Mean time of each of plan(program).program.ops. That of a CallOp is 0.
  std::vector<OpTiming> profile(int program, const Inputs& inputs, int repeats, const CallHandler& call = nullptr);
  void synchronize() { backend_.synchronize(); }

  // Throws a UserError while a Program waits in its call, since another would overwrite its arena.
  void expect_no_open_call() const;
  // For a CallHandler: the row-major float32 operands of the CallOp in which the Program waits.
  void read_call_input(int program, size_t input, std::span<float> values);
  void write_call_output(int program, size_t output, std::span<const float> values);

  // These wait for all runs. State exists if any Program declared it, even one that never reads it.
  bool has_state(const std::string& key) const { return state_.contains(key); }
  std::vector<std::string> state_keys(const std::string& prefix) const;  // sorted
  // Allocates state that only a later Program will declare.
  void add_state(const std::string& key, int64_t count);
  // At most the first `most` values.
  std::vector<float> read_state(const std::string& key, int64_t most = INT64_MAX);
  void write_state(const std::string& key, std::span<const float> values);
  void write_state_bytes(const std::string& key, std::span<const std::byte> bytes);

  // Makes room for that many values in resizable state, and returns where they are on the device. State that has to
  // grow moves, and starts again as zeros.
  std::byte* reserve_state(const std::string& key, int64_t count);

  // Where state of either kind is on the device, for another library. If the state moves, that memory stays for as long
  // as the result does, which must not outlive the Engine.
  std::shared_ptr<std::byte> lend_state(const std::string& key, int64_t count);

  int64_t allocated_bytes() const;
  Backend& backend() { return backend_; }

 private:
  struct Region {
    std::byte* memory = nullptr;
    int64_t bytes = 0;
  };

  void allocate_state(const std::vector<Buffer>& buffers);
  void reserve_resizable_state(const Program& program);
  void grow(Region& region, int64_t bytes);
  void release(std::byte* memory);
  void release_all();
  Region room_in_call(int caller);
  LoadedProgram& bind(int program);
  LoadedProgram& load(int program);
  void make_call(int program, const CallHandler& call);
  const Region& find_state(const std::string& key) const;

  Backend& backend_;
  int64_t budget_bytes_;
  size_t tuned_programs_;  // those of the set-up shapes
  std::unordered_map<std::string, Region> state_, resizable_state_;
  std::vector<std::byte*> state_blocks_;
  std::map<std::byte*, std::shared_ptr<std::byte>> lent_;
  int64_t state_bytes_ = 0;
  Region staging_, arena_;
  // By depth, for a tail that does not fit into its caller's arena, which cannot grow while it is in use.
  std::map<int, Region> spare_arenas_;
  std::vector<std::unique_ptr<LoadedProgram>> programs_;
  int waiting_program_ = -1;  // the innermost of those that are in their call
};

}  // namespace cortado
