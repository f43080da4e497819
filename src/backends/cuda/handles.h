#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

// Owners of the CUDA runtime's objects.
namespace cortado::cuda {

template <auto destroy>
struct Destroyer {
  template <typename T>
  void operator()(T* object) const {
    destroy(object);
  }
};
template <typename Pointer, auto destroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<destroy>>;

using Stream = Handle<cudaStream_t, cudaStreamDestroy>;
using Event = Handle<cudaEvent_t, cudaEventDestroy>;
using Graph = Handle<cudaGraphExec_t, cudaGraphExecDestroy>;

Stream make_stream();
Event make_event(bool timed = false);
// What `enqueue` puts on the stream, as a graph that is ready to launch.
Graph capture(cudaStream_t stream, const std::function<void()>& enqueue);
float milliseconds_between(const Event& start, const Event& stop);

}  // namespace cortado::cuda
