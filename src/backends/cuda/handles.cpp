#include "backends/cuda/handles.h"

#include "backends/cuda/operands.h"
#include "cortado/error.h"

namespace cortado::cuda {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw UserError("CUDA failed in {}: {}", call, cudaGetErrorString(status));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  CORTADO_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

Event make_event(bool timed) {
  cudaEvent_t event = nullptr;
  CORTADO_CUDA_CHECK(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming));
  return Event(event);
}

Graph capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  CORTADO_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  cudaGraph_t captured = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
    cudaGetLastError();
    throw;
  }
  CORTADO_CUDA_CHECK(cudaStreamEndCapture(stream, &captured));
  const Handle<cudaGraph_t, cudaGraphDestroy> definition(captured);
  cudaGraphExec_t graph = nullptr;
  CORTADO_CUDA_CHECK(cudaGraphInstantiateWithFlags(&graph, captured, 0));
  return Graph(graph);
}

float milliseconds_between(const Event& start, const Event& stop) {
  float milliseconds = 0;
  CORTADO_CUDA_CHECK(cudaEventSynchronize(stop.get()));
  CORTADO_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
  return milliseconds;
}

}  // namespace cortado::cuda
