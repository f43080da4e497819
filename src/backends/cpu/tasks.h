#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "backends/backend.h"

namespace cortado::cpu {

// One op of a BoundPlan.
struct Operands {
  const BoundPlan& bound;
  const Op& op;
  std::span<std::byte> scratch;
};

// An op, ready to be run any number of times.
struct Task {
  std::function<void()> run;
  std::string kernel;  // for the table of `cortado time`
};

Task prepare(const MapOp& map, const Operands& operands);
Task prepare(const ConvolutionOp& convolution, const Operands& operands);
Task prepare(const MatmulOp& matmul, const Operands& operands);
Task prepare(const PoolOp& pool, const Operands& operands);
Task prepare(const LrnOp& lrn, const Operands& operands);
Task prepare(const RegionPoolOp& pool, const Operands& operands);
Task prepare(const ScatterAddRowsOp& scatter, const Operands& operands);
Task prepare(const ScatterPlanesOp& scatter, const Operands& operands);
Task prepare(const SegmentOp& segment, const Operands& operands);
Task prepare(const RecurrenceOp& recurrence, const Operands& operands);
Task prepare(const SelectionOp& selection, const Operands& operands);
Task prepare(const AttentionOp& attention, const Operands& operands);
Task prepare(const CustomOp& custom, const Operands& operands);

// For convolutions that oneDNN declines. Unlike it, this takes narrow types too.
Task prepare_plain_convolution(const ConvolutionOp& convolution, const Operands& operands);

// Any op.
Task prepare_task(const BoundPlan& bound, size_t index);
// Runs the tasks in turn, on the calling thread and its team.
std::unique_ptr<Executable> make_executable(std::vector<Task> tasks);

}  // namespace cortado::cpu
