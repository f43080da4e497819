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
struct Step {
  std::function<void()> run;
  std::string kernel;  // for the table of `cortado time`
};

Step prepare(const MapOp& map, const Operands& operands);
Step prepare(const ConvolutionOp& convolution, const Operands& operands);
Step prepare(const MatmulOp& matmul, const Operands& operands);
Step prepare(const PoolOp& pool, const Operands& operands);
Step prepare(const LrnOp& lrn, const Operands& operands);
Step prepare(const ScatterAddRowsOp& scatter, const Operands& operands);
Step prepare(const ScatterPlanesOp& scatter, const Operands& operands);
Step prepare(const SegmentOp& segment, const Operands& operands);
Step prepare(const CustomOp& custom, const Operands& operands);

// For convolutions that oneDNN declines. Unlike it, this takes narrow types too.
Step prepare_plain_convolution(const ConvolutionOp& convolution, const Operands& operands);

// Any op.
Step prepare_step(const BoundPlan& bound, size_t index);
// Runs the steps in turn, on the calling thread and its team.
std::unique_ptr<Executable> make_executable(std::vector<Step> steps);

}  // namespace cortado::cpu
