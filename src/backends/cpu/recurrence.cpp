// A RecurrenceOp, as a matrix product and a loop over the units for each step.
#include <algorithm>

#include "backends/cpu/gemm.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/simd.h"
#include "backends/cpu/tasks.h"
#include "backends/recurrence_operands.h"
#include "cortado/error.h"
#include "ir/recurrent_ops.h"
#include "kernels/host_math.h"

namespace cortado::cpu {
namespace {

struct HostMath {
  static float sigmoid(float x) { return kernels::host_math::sigmoid(x); }
  static float tanh(float x) { return kernels::host_math::tanh(x); }
};

struct Loop {
  kernels::RecurrenceOperands p;
  float* carry;              // [N, H]: the cells, or their gradient
  float* products;           // of the step before's results and the weights
  bool has_weights_by_rows;  // a row for each of the products
};

template <int kGates>
void step_stream_forward(const Loop& loop, int64_t time, int64_t stream) {
  const kernels::RecurrenceOperands& p = loop.p;
  const int64_t units = p.units, width = kGates * units, row = time * p.streams + stream;
  const float *inputs = static_cast<const float*>(p.inputs) + row * width, *bias = p.bias + stream * p.bias_stride;
  float *sums = loop.products + stream * width, *cells = loop.carry + stream * units;
  float* hidden = static_cast<float*>(p.results) + row * units;
  const float cont = p.cont[row];

  CORTADO_INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < width; ++i) sums[i] = inputs[i] + bias[i] + cont * sums[i];
  if (p.gates != nullptr) std::copy_n(sums, width, static_cast<float*>(p.gates) + row * width);
  if (p.cells != nullptr) std::copy_n(cells, units, p.cells + row * units);
  CORTADO_INDEPENDENT_ITERATIONS
  for (int64_t unit = 0; unit < units; ++unit) {
    float gates[kGates];
#pragma GCC unroll 4
    for (int gate = 0; gate < kGates; ++gate) gates[gate] = sums[gate * units + unit];
    hidden[unit] = kernels::step_forward<HostMath>(gates, cont, cells[unit]);
  }
}

template <int kGates>
void step_stream_backward(const Loop& loop, int64_t time, int64_t stream) {
  const kernels::RecurrenceOperands& p = loop.p;
  const int64_t units = p.units, width = kGates * units, row = time * p.streams + stream;
  const float *d_hidden = static_cast<const float*>(p.inputs) + row * units, *sums = loop.products + stream * units;
  const float* kept = static_cast<const float*>(p.gates) + row * width;
  float *d_cells = loop.carry + stream * units, *d_gates = static_cast<float*>(p.results) + row * width;
  const float cont = p.cont[row], next_cont = time + 1 < p.steps ? p.cont[row + p.streams] : 0;
  const float* cells = kGates > 1 ? p.cells + row * units : kept;  // a cell with one gate does not look

  CORTADO_INDEPENDENT_ITERATIONS
  for (int64_t unit = 0; unit < units; ++unit) {
    float gates[kGates];
#pragma GCC unroll 4
    for (int gate = 0; gate < kGates; ++gate) gates[gate] = kept[gate * units + unit];
    kernels::step_backward<HostMath>(gates, cont, cells[unit], d_hidden[unit] + next_cont * sums[unit], d_cells[unit]);
#pragma GCC unroll 4
    for (int gate = 0; gate < kGates; ++gate) d_gates[gate * units + unit] = gates[gate];
  }
}

template <int kGates>
void run(const Loop& loop, bool gradient) {
  const kernels::RecurrenceOperands& p = loop.p;
  const int64_t count = int64_t{p.streams} * p.units;
  const int64_t depth = int64_t{p.units} * (gradient ? kGates : 1), width = int64_t{p.units} * (gradient ? 1 : kGates);
  const auto floats = [](const void* address) { return static_cast<float*>(const_cast<void*>(address)); };
  const auto step_stream =
      gradient ? vectorised<step_stream_backward<kGates>>() : vectorised<step_stream_forward<kGates>>();
  Gemm gemm = {.a = {floats(p.first_hidden), 0, depth},
               .b = {floats(p.weights), 0, loop.has_weights_by_rows ? depth : width, loop.has_weights_by_rows},
               .c = {loop.products, 0, width},
               .m = p.streams,
               .n = width,
               .k = depth};

  p.first_cell != nullptr ? std::copy_n(p.first_cell, count, loop.carry) : std::fill_n(loop.carry, count, 0.F);
  if (gradient) std::fill_n(loop.products, count, 0.F);
  for (int64_t step = 0; step < p.steps; ++step) {
    const int64_t time = gradient ? p.steps - 1 - step : step;
    if (gemm.a.data != nullptr) gemm.run();
    parallel_for(p.streams, 8 * kGates * count, [&](int64_t begin, int64_t end) {
      for (int64_t stream = begin; stream < end; ++stream) step_stream(loop, time, stream);
    });
    gemm.a.data = floats(p.results) + time * p.streams * depth;
  }
  if (p.last_cell != nullptr) std::copy_n(loop.carry, count, p.last_cell);
}

}  // namespace

Task prepare(const RecurrenceOp& recurrence, const Operands& operands) {
  CORTADO_ASSERT(operands.bound.dtype(operands.op.outputs[0]) == DType::kF32);
  const RecurrenceWorkspace parts(operands.op, operands.bound.program().target.gpu);
  const auto part = [&](int64_t offset) { return reinterpret_cast<float*>(operands.scratch.data() + offset); };
  const Loop loop{recurrence_operands(operands.op, operands.bound), part(parts.carry), part(parts.products),
                  operands.op.inputs[1].is_dense(row_major(3))};
  const auto run_steps = recurrence.cell == RecurrenceOp::Cell::kLstm ? run<4> : run<1>;
  return {[=] { run_steps(loop, recurrence.gradient); }, "oneDNN sgemm for each step"};
}

}  // namespace cortado::cpu
