#include "backends/cuda/recurrent/recurrence.h"

#include <algorithm>
#include <limits>

#include "backends/cuda/matmul.h"
#include "backends/cuda/recurrent/design.h"
#include "backends/cuda/recurrent/wide.h"
#include "backends/recurrence_operands.h"
#include "cortado/error.h"
#include "ir/recurrent_ops.h"

namespace cortado::cuda {
namespace {

using recurrent::Design;
using recurrent::kThreads;
using recurrent::Problem;
using recurrent::WideDesign;

// As in stepwise.cuh.
struct StepArguments {
  kernels::RecurrenceOperands p;
  std::byte *carry, *state, *products;
  int step;
};

Launch prepare_persistent(Device& device, const Operands& operands, const Problem& problem, const Design& design) {
  Kernel kernel = device.compiler().get(recurrent::persistent_text(problem, design), "run_steps");
  kernel.reserve_shared_memory(design.shared_bytes);
  const kernels::RecurrenceOperands p = recurrence_operands(operands.op, operands.bound);
  const int64_t result_bytes = operands.bound.program().bytes_of(operands.op.outputs[0]);
  const auto enqueue = [=](cudaStream_t stream) {
    if (design.team_blocks == 1) return kernel.launch(design.teams, kThreads, &p, stream, false);
    CORTADO_CUDA_CHECK(cudaMemsetAsync(p.results, 0xff, result_bytes, stream));  // kPending
    kernel.launch_together(design.teams * design.team_blocks, kThreads, &p, stream);
  };
  return {enqueue, fmt::format("persistent, {} teams of {} blocks, {} streams at once, rows split {} ways",
                               design.teams, design.team_blocks, design.streams, design.row_splits)};
}

// Every step's product has the same addresses, so that cuBLAS is set up once. A gradient's has a long sum and a small
// result, so it fills the card better in a part for each gate.
std::optional<Launch> prepare_stepwise(Device& device, const Operands& operands, const Problem& problem,
                                       const std::string& name, bool tune) {
  const RecurrenceWorkspace workspace(operands.op, /*gpu=*/true);
  std::byte* scratch = operands.scratch.data();
  const StepArguments first = {recurrence_operands(operands.op, operands.bound), scratch + workspace.carry,
                               scratch + workspace.state, scratch + workspace.products, 0};
  const int parts = problem.depth() / problem.units, batch_stride = parts > 1 ? problem.units : 0;
  const Product product = {.batch = parts,
                           .m = problem.streams,
                           .n = problem.width(),
                           .k = problem.units,
                           .a = {first.state, false, problem.depth(), batch_stride},
                           .b = {operands.input(1), true, problem.depth(), batch_stride},
                           .c = first.products};
  const std::optional<Launch> multiply =
      device.tuner().choose(name + "/products", {cublas_family(device, product, operands, workspace.carry)}, tune);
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
      if (has_product) multiply->enqueue(stream);
      kernel.launch(blocks, kThreads, &arguments, stream, /*early=*/has_product);
    }
  };
  return Launch{enqueue, "stepwise, " + multiply->kernel, workspace.bytes};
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
  std::vector<WideDesign> wide;
  if (device.properties().major >= 8 && device.attribute(cudaDevAttrCooperativeLaunch) != 0) {
    designs = recurrent::persistent_designs(problem, operands.multiprocessors);
    if (device.properties().major == 9) wide = recurrent::wide_designs(problem, operands.multiprocessors);
  }
  const auto design_count = static_cast<int>(designs.size()), wide_count = static_cast<int>(wide.size());
  constexpr double kNever = std::numeric_limits<double>::infinity();
  struct Way {
    Family family;
    double step_cycles;
  };
  std::vector<Way> ways = {
      {{"persistent", [&] { return design_count; },
        [&](int index) { return prepare_persistent(device, operands, problem, designs[index]); }, design_count},
       designs.empty() ? kNever : designs[0].step_cycles},
      {{"wide", [&] { return wide_count; },
        [&](int index) { return recurrent::prepare_wide(device, operands, problem, wide[index]); }, wide_count},
       wide.empty() ? kNever : wide[0].step_cycles},
      {{"stepwise", [] { return 1; }, [&](int) { return prepare_stepwise(device, operands, problem, name, tune); }, 1},
       recurrent::stepwise_cycles(problem, operands.multiprocessors)}};

  // Kernels take a while to compile, and so does a graph of many steps. So a way is timed only where it has a chance.
  const double limit = 2 * std::ranges::min(ways, {}, &Way::step_cycles).step_cycles;
  std::vector<std::string> texts = {recurrent::stepwise_text(problem)};
  for (const Design& design : designs) {
    if (designs[0].step_cycles < limit) texts.push_back(recurrent::persistent_text(problem, design));
  }
  for (const WideDesign& design : wide) {
    if (wide[0].step_cycles < limit) texts.push_back(recurrent::wide_text(problem, design));
  }
  if (tune) device.compiler().request(texts);
  std::ranges::stable_sort(ways, {}, &Way::step_cycles);
  std::vector<Family> families;
  for (Way& way : ways) {
    if (way.step_cycles >= limit) way.family.good_enough = std::numeric_limits<float>::max();
    families.push_back(std::move(way.family));
  }

  std::optional<Launch> launch = device.tuner().choose(name, families, tune);
  if (!launch) throw UserError("cuBLAS has no algorithm for the product in {}", name);
  return *std::move(launch);
}

}  // namespace cortado::cuda
