#include "backends/cuda/result_check.h"

#include "backends/convolution_check.h"

namespace cortado::cuda {

void with_result_check(Device& device, const Operands& operands,
                       const std::function<void(const std::function<ResultCheck()>&)>& tune) {
  cudaStream_t stream = device.stream();
  const auto copy = [stream](std::byte* to, const std::byte* from, size_t bytes) {
    CORTADO_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    CORTADO_CUDA_CHECK(cudaStreamSynchronize(stream));
  };
  std::optional<ConvolutionCheck> check;  // made only if something is timed
  try {
    tune([&]() -> ResultCheck {
      check.emplace(operands.bound, operands.op, copy);
      return [&](const Launch& launch) { return check->fault_of([&] { launch.enqueue(stream); }); };
    });
  } catch (...) {
    if (check) check->restore_state();
    throw;
  }
  if (check) check->restore_state();
}

}  // namespace cortado::cuda
