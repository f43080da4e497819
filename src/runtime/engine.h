#pragma once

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

 private:
  friend class Engine;
  Outputs outputs_;
  std::unique_ptr<Run> run_;
};

// Owns a job's device memory (state, staging and one arena) and runs its Programs on a backend.
class Engine {
 public:
  // Allocates exactly job.total_bytes(). The job's plans become the Programs 0, 1, ...
  // A budget (0 is none) also binds the Programs that are added later.
  Engine(Backend& backend, JobPlan job, int64_t budget_bytes = 0);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Plans a further Program, as for a new input shape, and grows the memory if it must. Returns its number.
  int add(Program program);
  // Forgets a Program; the numbers of the others stay.
  void remove(int program);
  const Plan& plan(int program) const;

  // Chooses algorithms and compiles kernels now; otherwise the first run does.
  void prepare(int program);
  // Returns at once on a GPU, unless several runs are already queued.
  PendingOutputs run(int program, const Inputs& inputs);
  // Mean time of each of plan(program).program.ops.
  std::vector<OpTiming> profile(int program, const Inputs& inputs, int repeats);
  void synchronize() { backend_.synchronize(); }

  // These wait for all runs. State exists if any Program declared it, even one that never reads it.
  bool has_state(const std::string& key) const { return state_.contains(key); }
  std::vector<std::string> state_keys(const std::string& prefix) const;  // sorted
  // Allocates state that only a later Program will declare.
  void add_state(const std::string& key, int64_t count);
  // At most the first `most` values.
  std::vector<float> read_state(const std::string& key, int64_t most = INT64_MAX);
  void write_state(const std::string& key, std::span<const float> values);
  void write_state_bytes(const std::string& key, std::span<const std::byte> bytes);

  int64_t allocated_bytes() const { return state_bytes_ + staging_.bytes + arena_.bytes; }
  Backend& backend() { return backend_; }

 private:
  struct Region {
    std::byte* memory = nullptr;
    int64_t bytes = 0;
  };
  struct Loaded;

  void allocate_state(const std::vector<Buffer>& buffers);
  void grow(Region& region, int64_t bytes);
  void release_all();
  Loaded& load(int program);
  const Region& find_state(const std::string& key) const;

  Backend& backend_;
  int64_t budget_bytes_;
  size_t tuned_programs_;  // those of the set-up shapes
  std::unordered_map<std::string, Region> state_;
  std::vector<std::byte*> state_blocks_;
  int64_t state_bytes_ = 0;
  Region staging_, arena_;
  std::vector<std::unique_ptr<Loaded>> programs_;
};

}  // namespace cortado
