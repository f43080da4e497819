#pragma once

#include <memory>
#include <vector>

#include "runtime/engine.h"

namespace cortado {

// A Program of an Engine: its plan, and once it is loaded, its addresses and Executables.
struct LoadedProgram {
  // Ops that run without a word from the host.
  struct Stretch {
    Plan plan;  // unused if the stretch is the whole Program
    BoundPlan bound;
    std::unique_ptr<Executable> executable;
  };

  LoadedProgram(Plan planned, int caller_program, int call_depth);

  bool is_bound() const { return bound.plan != nullptr; }
  void load(Backend& backend, bool tune);
  // Forgets all addresses.
  void unload();

  std::vector<Upload> uploads(const Inputs& given) const;
  // Makes room for each output.
  std::vector<Download> downloads(Outputs& outputs) const;
  // Of the CallOp: its inputs, and then its outputs.
  const View& call_operand(size_t operand) const;

  Plan plan;
  int call = -1;               // the place of its CallOp
  int caller = -1, depth = 0;  // for a tail
  BoundPlan bound;
  int64_t arena_room = 0;  // the bytes that it may use from bound.arena on
  // One, or those before and after the call. Empty until it is loaded.
  std::vector<std::unique_ptr<Stretch>> stretches;

 private:
  std::vector<BufferId> inputs_, outputs_;
};

}  // namespace cortado
