#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/program.h"

namespace cortado {

constexpr int64_t kAlignment = 256;
constexpr int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

// Inputs from this size on go to a GPU through the staging region, on a second stream.
constexpr int64_t kStagedInputBytes = int64_t{256} << 10;

// Where and when one buffer lives in the arena. `first` and `last` are indices of ops, and both count.
struct Placement {
  int64_t offset = 0;
  int64_t bytes = 0;  // 0 for state, and for buffers that nothing uses
  int first = 0, last = -1;
  // The input that this buffer is written over by op `first`, where the two count once.
  BufferId overwrites = kNoBuffer;
};

// A compiled Program with every byte placed.
struct Plan {
  Program program;
  std::vector<Placement> placements;  // by buffer
  // By op: the range of its workspace, or a larger one that is free while it runs. A library may use it all.
  struct Range {
    int64_t offset = 0, bytes = 0;
  };
  std::vector<Range> scratch;
  int64_t arena_bytes = 0;
  int64_t peak_live_bytes = 0;  // no placement could need less
  int peak_op = 0;
  int64_t staging_bytes = 0;
};

// All the Programs of one run. They share state by name, and take turns in one arena.
struct JobPlan {
  std::vector<Plan> plans;
  std::vector<Buffer> state;  // each key once
  int64_t state_bytes = 0, staging_bytes = 0, arena_bytes = 0;

  // Exactly what the backend will allocate.
  int64_t total_bytes() const { return state_bytes + staging_bytes + arena_bytes; }
};

// Applies the rewrites and places the buffers. With a budget (0 is none), it recomputes values until the total fits; if
// it cannot, it returns the smallest plan, whose total is the least budget that would do.
JobPlan plan_job(std::vector<Program> programs, int64_t budget_bytes = 0);
// One Program, with a limit on its arena.
Plan plan_program(Program program, int64_t arena_limit = 0);
int64_t staging_bytes_of(const Program& program);

}  // namespace cortado
