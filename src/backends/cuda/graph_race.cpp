#include "backends/cuda/graph_race.h"

#include <algorithm>

#include "backends/cuda/operands.h"

namespace cortado::cuda {
namespace {

constexpr size_t kLapsEach = 5;

}  // namespace

void GraphRace::launch(cudaStream_t stream) {
  const bool is_racing = graphs_.size() > 1;
  if (is_racing && laps_.size() < kLapsEach * graphs_.size()) {
    const Graph& graph = graphs_[laps_.size() % graphs_.size()];
    const Lap& lap = laps_.emplace_back();
    CORTADO_CUDA_CHECK(cudaEventRecord(lap.start.get(), stream));
    CORTADO_CUDA_CHECK(cudaGraphLaunch(graph.get(), stream));
    CORTADO_CUDA_CHECK(cudaEventRecord(lap.stop.get(), stream));
    return;
  }
  if (is_racing && cudaEventQuery(laps_.back().stop.get()) == cudaSuccess) keep_the_fastest();
  CORTADO_CUDA_CHECK(cudaGraphLaunch(graphs_[0].get(), stream));
}

void GraphRace::keep_the_fastest() {
  const auto time = [](const Lap& lap) { return milliseconds_between(lap.start, lap.stop); };
  const auto best = std::min_element(laps_.begin(), laps_.end(), [&](auto& a, auto& b) { return time(a) < time(b); });
  std::swap(graphs_[0], graphs_[(best - laps_.begin()) % graphs_.size()]);
  graphs_.resize(1);
  laps_.clear();
}

}  // namespace cortado::cuda
