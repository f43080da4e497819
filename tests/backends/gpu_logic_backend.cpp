#include "backends/gpu_logic_backend.h"

#include <algorithm>

#include "backends/cpu/tasks.h"
#include "backends/forwarding_backend.h"
#include "backends/imitated_warps.h"
#include "backends/kernel_operands.h"
#include "backends/region_operands.h"
#include "backends/segment_operands.h"
#include "backends/selection_operands.h"
#include "ir/restated_convolution.h"
#include "kernels/depthwise_launch.h"
#include "kernels/pooling_launch.h"

namespace cortado::op_table {
namespace {

// A very small GPU, so that workers take several tiles.
class SerialGpu : public kernels::GpuLanes {
 public:
  using Launch = cpu::Task;

  template <typename Kernel>
  Launch launch(const char* name, const Kernel& kernel) const {
    return {[kernel] {
              // Backwards, unlike the CPU backend: no cell may count on another's having run.
              const kernels::CellFinder find_cell(kernel.grid());
              for (int64_t i = kernel.grid().count() - 1; i >= 0; --i) kernel(find_cell(i));
            },
            name};
  }
  template <typename First, typename Second>
  Launch launch_blocks(const char* name, const First& first, const Second& second, int64_t /*scratch_bytes*/) const {
    return {[=] {
              run_blocks(first);
              run_blocks(second);
            },
            name};
  }
  template <typename Kernel>
  int resident_cells() const {
    return 100;
  }
  template <typename Kernel>
  int resident_blocks() const {
    return 3;
  }

 private:
  template <typename Kernel>
  static void run_blocks(const Kernel& kernel) {
    for (int block = 0; block < kernel.blocks(); ++block) {
      std::vector<float> shared(Kernel::kSharedFloats, NAN);
      for (int thread = 0; thread < Kernel::kThreads; ++thread) kernel.share(block, thread, shared.data());
      for (int thread = 0; thread < Kernel::kThreads; ++thread) kernel.finish(block, thread, shared.data());
    }
  }
};

cpu::Task prepare_task(const BoundPlan& bound, size_t index) {
  const Op& op = bound.program().ops[index];
  const DType type = bound.dtype(op.outputs[0]);
  const SerialGpu gpu;
  if (const auto* pool = op.as<PoolOp>()) {
    return kernels::with_float_type(type, [&](auto element) {
      return kernels::launch_pooling<decltype(element)>(pool->kind, kernel_operands(*pool, op, bound), gpu);
    });
  }
  if (const auto* lrn = op.as<LrnOp>()) {
    return kernels::with_float_type(type, [&](auto element) {
      return kernels::launch_lrn<decltype(element)>(kernel_operands(*lrn, op, bound), gpu);
    });
  }
  if (op.as<RegionPoolOp>() != nullptr) {
    return kernels::with_float_type(type, [&](auto element) {
      return kernels::launch_region_pooling<decltype(element)>(region_operands(op, bound), gpu);
    });
  }
  if (const auto* scatter = op.as<ScatterAddRowsOp>()) {
    const kernels::ScatterRowsOperands p = kernel_operands(*scatter, op, bound);
    const cpu::Task step = kernels::launch_scatter_add_rows(p, 100, gpu);
    return {[=] {
              std::fill_n(p.result, p.rows * p.width, 0.F);
              step.run();
            },
            step.kernel};
  }
  if (op.as<SegmentOp>() != nullptr) {
    const auto stages = kernels::launch_segments(segment_operands(op, bound, bound.scratch(index)), gpu);
    return {[stages] {
              stages.first.run();
              stages.second.run();
            },
            stages.first.kernel};
  }
  if (op.as<SelectionOp>() != nullptr) {
    const auto run = [](const auto& kernel) {
      kernels::TeamMemory memory{};
      for (int row = kernel.rows - 1; row >= 0; --row) kernel(kernels::SerialTeam</*kBackwards=*/true>{memory}, row);
    };
    return {[run, kernel = selection_kernel(op, bound, bound.scratch(index))] { std::visit(run, kernel); },
            op_name(op)};
  }
  if (op.as<AttentionOp>() != nullptr) return imitate_attention(bound, index);
  if (op.as<ConvolutionOp>() != nullptr) {
    const Op restated = restated_convolution(op);
    const ConvolutionOp& convolution = *restated.as<ConvolutionOp>();
    const auto depthwise =
        kernels::launch_depthwise(kernel_operands(convolution, restated, bound), bound.scratch(index), gpu);
    return depthwise ? *depthwise : cpu::prepare_plain_convolution(convolution, {bound, restated, {}});
  }
  return cpu::prepare_task(bound, index);
}

class GpuLogicBackend final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::unique_ptr<Executable> load(const BoundPlan& bound, bool /*tune*/) override {
    std::vector<cpu::Task> steps;
    for (size_t i = 0; i < bound.program().ops.size(); ++i) steps.push_back(prepare_task(bound, i));
    return cpu::make_executable(std::move(steps));
  }
};

}  // namespace

std::unique_ptr<Backend> make_gpu_logic_backend(Backend& cpu) { return std::make_unique<GpuLogicBackend>(cpu); }

}  // namespace cortado::op_table
