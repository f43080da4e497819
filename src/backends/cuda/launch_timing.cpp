#include "backends/cuda/launch_timing.h"

#include <algorithm>
#include <limits>

#include "backends/cuda/handles.h"
#include "cortado/error.h"

namespace cortado::cuda {

float time_launch(const Launch& launch, float to_beat, cudaStream_t stream) {
  constexpr float kNever = std::numeric_limits<float>::infinity();
  const Event start = make_event(true);
  const Event stop = make_event(true);
  const auto timed = [&](const auto& enqueue) {
    CORTADO_CUDA_CHECK(cudaEventRecord(start.get(), stream));
    enqueue();
    CORTADO_CUDA_CHECK(cudaEventRecord(stop.get(), stream));
    return milliseconds_between(start, stop);
  };
  try {
    // It is timed in a graph, as it will run: the host's time to launch it would hide that of a short kernel.
    Graph graph = capture(stream, [&] { launch.enqueue(stream); });
    const auto replay = [&] { CORTADO_CUDA_CHECK(cudaGraphLaunch(graph.get(), stream)); };
    const float first = timed(replay);
    if (first > 3 * to_beat + 1) return first;
    // The first time may include the kernel's loading. A long second one is exact enough.
    const float second = timed(replay);
    if (second > 20) return second;
    const int repeats = std::clamp(static_cast<int>(0.3F / second), 1, 12);
    graph = capture(stream, [&] {
      for (int i = 0; i < repeats; ++i) launch.enqueue(stream);
    });
    float best = kNever;
    for (int round = 0; round < 3 && (round == 0 || best < 1.2F * to_beat); ++round) {
      replay();  // keeps the card busy while the host enqueues the one that counts
      best = std::min(best, timed(replay) / static_cast<float>(repeats));
    }
    return best;
  } catch (const UserError&) {
    // An engine may decline only now. A fault on the device, though, is fatal, and shows here.
    CORTADO_CUDA_CHECK(cudaStreamSynchronize(stream));
    return kNever;
  }
}

}  // namespace cortado::cuda
