#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "memory/plan.h"

// What a plan's bytes are for, in the user's terms.
namespace cortado {

enum class Part : uint8_t {
  kWeights,
  kGradients,  // of parameters
  kHistory,
  kAverages,  // of the weights
  kOtherState,
  kActivations,  // made by the forward pass and read by the backward pass
  kTemporaries,
  kWorkspace,
  kInputs,  // with the staging region
  kGaps,    // alignment, and the part of the arena that is free at the peak
};
constexpr std::array kParts = {Part::kWeights,    Part::kGradients,   Part::kHistory,     Part::kAverages,
                               Part::kOtherState, Part::kActivations, Part::kTemporaries, Part::kWorkspace,
                               Part::kInputs,     Part::kGaps};

const char* key_of(Part part);   // "history"
const char* name_of(Part part);  // "Solver history"

class Ledger {
 public:
  int64_t& operator[](Part part) { return bytes_[static_cast<size_t>(part)]; }
  int64_t operator[](Part part) const { return bytes_[static_cast<size_t>(part)]; }
  int64_t total_bytes() const;

 private:
  std::array<int64_t, kParts.size()> bytes_{};
};

// One buffer of a Plan.
struct LedgerEntry {
  Part part = Part::kTemporaries;
  int layer = -1;    // in Program::layers
  std::string what;  // "blob 'conv1'", "gradient of 'pool2'", or for a value without a name its role
  DType dtype = DType::kF32;
  Shape shape;
  int64_t bytes = 0;    // without alignment
  Placement placement;  // empty for state

  bool is_state() const { return placement.bytes == 0; }
  // A value that is written over another counts from the next op on.
  int first_counted_op() const { return placement.first + (placement.overwrites == kNoBuffer ? 0 : 1); }
  bool counts_at(int at) const { return !is_state() && first_counted_op() <= at && at <= placement.last; }
};

// The state that it names, and everything that it places in the arena.
std::vector<LedgerEntry> entries_of(const Plan& plan);

// The plan with the largest arena. `plans` must not be empty.
const Plan& largest_plan(std::span<const Plan> plans);

// What these Programs would need by themselves. The arena is split by what is alive at the peak of the largest.
Ledger ledger_of(std::span<const Plan> plans);
// Adds up to job.total_bytes().
Ledger ledger_of(const JobPlan& job);

}  // namespace cortado
