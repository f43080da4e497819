#include "backends/cuda/recurrent/recurrence.h"

#include <algorithm>
#include <limits>

#include "backends/cuda/driver.h"
#include "backends/cuda/matmul.h"
#include "backends/cuda/recurrent/design.h"
#include "backends/recurrence_operands.h"
#include "cortado/error.h"
#include "ir/recurrent_ops.h"

namespace cortado::cuda {
namespace {

using recurrent::Design;
using recurrent::kThreads;
using recurrent::Problem;

// As in stepwise.cuh.
struct StepArguments {
  kernels::RecurrenceOperands p;
  std::byte *carry, *state, *products;
  int step, parts;
};

Launch prepare_persistent(Device& device, const Operands& operands, const Problem& problem, const Design& design) {
  Kernel kernel = device.compiler().get(recurrent::persistent_text(problem, design), "run_steps");
  kernel.reserve_shared_memory(design.shared_bytes);
  const kernels::RecurrenceOperands p = recurrence_operands(operands.op, operands.bound);
  const int64_t result_bytes = operands.bound.program().bytes_of(operands.op.outputs[0]);
  const auto enqueue = [=](cudaStream_t stream) {
    if (design.team_blocks == 1) return kernel.launch(design.teams, kThreads, &p, stream, false);
    CORTADO_CUDA_CHECK(cudaMemsetAsync(p.results, 0xff, result_bytes, stream));  // kPending
    void* arguments[] = {const_cast<kernels::RecurrenceOperands*>(&p)};
    check_driver(CORTADO_DRIVER(cuLaunchCooperativeKernel)(kernel.function, design.teams * design.team_blocks, 1, 1,
                                                           kThreads, 1, 1, kernel.shared_bytes, stream, arguments),
                 "the launch of a recurrent layer's kernel");
  };
  return {enqueue, fmt::format("persistent, {} teams of {} blocks, {} streams at once, rows split {} ways",
                               design.teams, design.team_blocks, design.streams, design.row_splits)};
}

// Every step's product has the same addresses, so that cuBLAS is set up once. A gradient's has a long sum and a small
// result, so it may fill the card better in `parts`, one for each gate.
std::optional<Launch> prepare_stepwise(Device& device, const Operands& operands, const Problem& problem, int parts,
                                       const std::string& name, bool tune) {
  const RecurrenceWorkspace workspace(operands.op, /*gpu=*/true);
  std::byte* scratch = operands.scratch.data();
  const StepArguments first = {recurrence_operands(operands.op, operands.bound),
                               scratch + workspace.carry,
                               scratch + workspace.state,
                               scratch + workspace.products,
                               0,
                               0};
  const int terms = problem.depth() / parts, batch_stride = parts > 1 ? terms : 0;
  const Product product = {.batch = parts,
                           .m = problem.streams,
                           .n = problem.width(),
                           .k = terms,
                           .a = {first.state, false, problem.depth(), batch_stride},
                           .b = {operands.input(1), true, problem.depth(), batch_stride},
                           .c = first.products};
  const std::optional<Launch> multiply = device.tuner().choose(
      name + (parts > 1 ? "/parts" : "/product"), {cublas_family(device, product, operands, workspace.carry)}, tune);
  if (!multiply) return std::nullopt;

  const Kernel kernel = device.compiler().get(recurrent::stepwise_text(problem), "run_step");
  const int blocks = (problem.streams * problem.units / 2 - 1) / kThreads + 1;
  const int64_t state_bytes = size_of(problem.dtype) * problem.streams * problem.depth();
  const auto enqueue = [=](cudaStream_t stream) {
    if (!problem.gradient) {
      CORTADO_CUDA_CHECK(cudaMemcpyAsync(first.state, first.p.first_hidden, state_bytes, cudaMemcpyDefault, stream));
    }
    for (StepArguments arguments = first; arguments.step < first.p.steps; ++arguments.step) {
      const bool has_product = !problem.gradient || arguments.step > 0;
      arguments.parts = has_product ? parts : 0;
      if (has_product) multiply->enqueue(stream);
      kernel.launch(blocks, kThreads, &arguments, stream, /*early=*/has_product);
    }
  };
  return Launch{enqueue, (parts > 1 ? "stepwise by gates, " : "stepwise, ") + multiply->kernel, workspace.bytes};
}

}  // namespace

Launch prepare_recurrence(Device& device, const Operands& operands, bool tune) {
  const RecurrenceOp& op = *operands.op.as<RecurrenceOp>();
  const Shape& shape = operands.op.inputs[0].shape;
  const Precision precision = operands.bound.program().target.precision;
  const Problem problem = {.dtype = operands.dtype(),
                           .is_exact = precision == Precision::kFp32,
                           .gradient = op.gradient,
                           .gates = op.gates(),
                           .units = static_cast<int>(shape[-1]),
                           .streams = static_cast<int>(shape[1])};
  const std::string name = fmt::format("{}/{}/{}", op_name(operands.op), name_of(precision), shape.to_string());

  std::vector<Design> designs;
  if (device.properties().major >= 8 && device.attribute(cudaDevAttrCooperativeLaunch) != 0) {
    designs = recurrent::persistent_designs(problem, operands.multiprocessors);
  }
  const auto design_count = static_cast<int>(designs.size());
  if (tune) {
    std::vector<std::string> texts = {recurrent::stepwise_text(problem)};
    for (const Design& design : designs) texts.push_back(recurrent::persistent_text(problem, design));
    device.compiler().request(texts);
  }

  // A graph of many steps takes long to build, so that way is timed only where it has a chance.
  const double stepwise_cycles = recurrent::stepwise_cycles(problem, operands.multiprocessors);
  const bool has_chance = designs.empty() || stepwise_cycles < 2 * designs[0].step_cycles;
  const int stepwise_count = problem.gradient && problem.gates > 1 ? 2 : 1;
  std::vector<Family> families = {
      {"persistent", [&] { return design_count; },
       [&](int index) { return prepare_persistent(device, operands, problem, designs[index]); }, design_count},
      {"stepwise", [&] { return stepwise_count; },
       [&](int index) {
         return prepare_stepwise(device, operands, problem, index > 0 ? problem.gates : 1, name, tune);
       },
       stepwise_count}};
  if (designs.empty() || stepwise_cycles < designs[0].step_cycles) std::swap(families[0], families[1]);
  if (!has_chance) families[1].good_enough = std::numeric_limits<float>::max();

  std::optional<Launch> launch = device.tuner().choose(name, families, tune);
  if (!launch) throw UserError("cuBLAS has no algorithm for the product in {}", name);
  return *std::move(launch);
}

}  // namespace cortado::cuda
