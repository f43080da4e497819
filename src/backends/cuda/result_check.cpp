#include "backends/cuda/checked_choice.h"

#include "backends/convolution_check.h"

namespace cortado::cuda {

std::optional<Launch> choose_checked(Device& device, const Operands& operands, const std::string& problem,
                                     const std::vector<Family>& families, bool tune) {
  cudaStream_t stream = device.stream();
  const auto copy = [stream](std::byte* to, const std::byte* from, size_t bytes) {
    CORTADO_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    CORTADO_CUDA_CHECK(cudaStreamSynchronize(stream));
  };
  std::optional<ConvolutionCheck> check;  // made only if something is timed
  const auto make_check = [&]() -> ResultCheck {
    check.emplace(operands.bound, operands.op, copy);
    return [&](const Launch& launch) { return check->fault_of([&] { launch.enqueue(stream); }); };
  };
  std::optional<Launch> chosen;
  try {
    chosen = device.tuner().choose(problem, families, tune, make_check);
  } catch (...) {
    if (check) check->restore_state();
    throw;
  }
  if (check) check->restore_state();
  return chosen;
}

}  // namespace cortado::cuda
