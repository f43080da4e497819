#include "backends/cuda/custom.h"

namespace cortado::cuda {
namespace {

void run_on_host(const CustomKernel& kernel, const KernelArguments& on_device, cudaStream_t stream) {
  KernelArguments on_host = on_device;
  std::vector<std::vector<float>> tensors;
  for (size_t i = 0; i < on_host.inputs.size(); ++i) {
    std::vector<float>& tensor = tensors.emplace_back(on_host.input_shapes[i].count());
    CORTADO_CUDA_CHECK(cudaMemcpyAsync(tensor.data(), on_device.inputs[i], tensor.size() * sizeof(float),
                                       cudaMemcpyDeviceToHost, stream));
    on_host.inputs[i] = tensor.data();
  }
  for (size_t i = 0; i < on_host.outputs.size(); ++i) {
    on_host.outputs[i] = tensors.emplace_back(on_host.output_shapes[i].count()).data();
  }
  CORTADO_CUDA_CHECK(cudaStreamSynchronize(stream));
  kernel.host(on_host);
  for (size_t i = 0; i < on_host.outputs.size(); ++i) {
    CORTADO_CUDA_CHECK(cudaMemcpyAsync(on_device.outputs[i], on_host.outputs[i],
                                       on_host.output_shapes[i].count() * sizeof(float), cudaMemcpyHostToDevice,
                                       stream));
  }
  CORTADO_CUDA_CHECK(cudaStreamSynchronize(stream));
}

}  // namespace

Launch prepare(const CustomOp& custom, const Operands& operands) {
  KernelArguments arguments;
  for (size_t i = 0; i < operands.op.inputs.size(); ++i) {
    arguments.inputs.push_back(reinterpret_cast<const float*>(operands.input(i)));
    arguments.input_shapes.push_back(operands.op.inputs[i].shape);
  }
  for (size_t i = 0; i < operands.op.outputs.size(); ++i) {
    arguments.outputs.push_back(reinterpret_cast<float*>(operands.output(i)));
    arguments.output_shapes.push_back(operands.op.outputs[i].shape);
  }
  const CustomKernel& kernel = custom.kernel;
  if (!kernel.cuda) {
    return {[&kernel, arguments](cudaStream_t stream) { run_on_host(kernel, arguments, stream); }, "on the host", 0,
            true};
  }
  const auto enqueue = [&kernel, arguments](cudaStream_t stream) {
    kernel.cuda(arguments, stream);
    check(cudaGetLastError(), kernel.name.c_str());
  };
  return {enqueue, "plug-in"};
}

}  // namespace cortado::cuda
