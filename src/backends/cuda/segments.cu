#include "backends/cuda/gpu_device.cuh"
#include "backends/cuda/own_kernels.h"
#include "backends/segment_operands.h"
#include "ir/graph_ops.h"

namespace cortado::cuda {

Launch prepare(const SegmentOp& /*segment*/, const Operands& operands) {
  const kernels::SegmentOperands p = segment_operands(operands.op, operands.bound, operands.scratch);
  const std::pair<Launch, Launch> stages = kernels::launch_segments(p, GpuDevice(operands));
  return {[stages](cudaStream_t stream) {
            stages.first.enqueue(stream);
            stages.second.enqueue(stream);
          },
          stages.first.kernel, SegmentChunks(operands.op).partial_bytes()};
}

}  // namespace cortado::cuda
