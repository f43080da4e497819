#include "backends/cuda/executable.h"

#include <algorithm>

#include "backends/cuda/graph_race.h"
#include "backends/cuda/graphs_between_sums.h"
#include "backends/cuda/hazards.h"
#include "backends/cuda/launches.h"

namespace cortado::cuda {
namespace {

// Finding what may run side by side takes memory in the square of the ops.
constexpr size_t kMostOpsSideBySide = 20000;
constexpr double kShortestKernelMilliseconds = 0.0005;

// The nodes that whatever is captured next will wait for.
std::vector<cudaGraphNode_t> capture_frontier(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
#if CUDART_VERSION >= 13000
  CORTADO_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, nullptr, &count));
#else
  CORTADO_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count));
#endif
  return {nodes, nodes + count};
}

void set_capture_frontier(cudaStream_t stream, std::vector<cudaGraphNode_t> nodes) {
  std::sort(nodes.begin(), nodes.end());
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
#if CUDART_VERSION >= 13000
  CORTADO_CUDA_CHECK(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                                         cudaStreamSetCaptureDependencies));
#else
  CORTADO_CUDA_CHECK(
      cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nodes.size(), cudaStreamSetCaptureDependencies));
#endif
}

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Device& device, Transfers& transfers, const BoundPlan& bound, bool tune)
      : device_(device), transfers_(transfers), bound_(bound), launches_(prepare_launches(device, bound, tune)) {
    can_capture_ = !launches_.empty() &&
                   std::none_of(launches_.begin(), launches_.end(), [](const Launch& each) { return each.needs_host; });
    if (tune && can_capture_) capture_graphs(true);
  }
  ~CudaExecutable() override { cudaStreamSynchronize(device_.stream()); }

  std::unique_ptr<Run> start(std::span<const Upload> uploads, std::span<const Download> downloads) override {
    device_.make_current();
    if (!graphs_ && !graphs_between_sums_ && can_capture_ && has_run_) capture_graphs(false);
    has_run_ = true;
    return transfers_.start(
        uploads, bound_.staging, [this] { enqueue(); }, downloads);
  }

  std::vector<OpTiming> profile(std::span<const Upload> uploads, int repeats) override {
    device_.make_current();
    cudaStream_t stream = device_.stream();
    std::vector<Event> marks(launches_.size() + 2);  // the last two have nothing between them
    std::generate(marks.begin(), marks.end(), [] { return make_event(true); });
    const auto enqueue_marked = [&] {
      const unsigned flags = can_capture_ ? cudaEventRecordExternal : cudaEventRecordDefault;
      for (size_t at = 0; at < marks.size(); ++at) {
        CORTADO_CUDA_CHECK(cudaEventRecordWithFlags(marks[at].get(), stream, flags));
        if (at < launches_.size()) launches_[at].enqueue(stream);
      }
    };
    // In a graph, so that the host's launches are not what is timed.
    const Graph graph = can_capture_ ? capture(stream, enqueue_marked) : Graph();
    const auto enqueue_once = [&] {
      graph ? CORTADO_CUDA_CHECK(cudaGraphLaunch(graph.get(), stream)) : enqueue_marked();
    };

    std::vector<OpTiming> timings;
    timings.reserve(launches_.size());
    for (const Launch& launch : launches_) timings.push_back({0, launch.kernel, launch.joins_previous});
    for (int repeat = repeats > 1 ? -1 : 0; repeat < repeats; ++repeat) {
      transfers_.start(uploads, bound_.staging, enqueue_once, {})->wait();
      const double empty = milliseconds_between(marks[timings.size()], marks.back());
      for (size_t at = 0; repeat >= 0 && at < timings.size(); ++at) {
        const double net = milliseconds_between(marks[at], marks[at + 1]) - empty;
        if (!timings[at].joins_previous)
          timings[at].milliseconds += std::max(net, kShortestKernelMilliseconds) / repeats;
      }
    }
    return timings;
  }

 private:
  void enqueue() {
    if (graphs_) return graphs_->launch(device_.stream());
    if (graphs_between_sums_) return graphs_between_sums_->launch();
    for (const Launch& launch : launches_) launch.enqueue(device_.stream());
  }

  // Overlap pays where many ops are too small to fill the card. Where they are large, they only push each other's
  // operands out of the cache, and each wait across branches costs microseconds. So both forms are tried.
  void capture_graphs(bool race) {
    const bool may_overlap = race && bound_.program().target.optimize && launches_.size() <= kMostOpsSideBySide;
    if (has_sums_over_ranks(bound_.program())) {
      const auto waits = may_overlap ? find_waits(bound_, launches_) : std::vector<std::vector<int>>();
      graphs_between_sums_.emplace(cut_at_sums(bound_.program(), waits), launches_, device_.stream());
      return;
    }
    std::vector<Graph> graphs;
    graphs.push_back(capture(device_.stream(), [&] { enqueue(); }));
    if (may_overlap) graphs.push_back(capture_side_by_side());
    graphs_.emplace(std::move(graphs));
  }

  // Each op waits only for those that it shares memory with.
  Graph capture_side_by_side() const {
    cudaStream_t stream = device_.stream();
    const std::vector<std::vector<int>> waits = find_waits(bound_, launches_);
    std::vector<std::vector<cudaGraphNode_t>> ends(launches_.size());
    std::vector<bool> is_awaited(launches_.size());
    return capture(stream, [&] {
      for (size_t at = 0; at < launches_.size(); ++at) {
        std::vector<cudaGraphNode_t> frontier;
        for (const int earlier : waits[at]) {
          frontier.insert(frontier.end(), ends[earlier].begin(), ends[earlier].end());
          is_awaited[earlier] = true;
        }
        set_capture_frontier(stream, std::move(frontier));
        launches_[at].enqueue(stream);
        ends[at] = capture_frontier(stream);
      }
      // The capture may end only when the stream has joined every branch.
      std::vector<cudaGraphNode_t> leaves;
      for (size_t at = 0; at < launches_.size(); ++at) {
        if (!is_awaited[at]) leaves.insert(leaves.end(), ends[at].begin(), ends[at].end());
      }
      set_capture_frontier(stream, std::move(leaves));
    });
  }

  Device& device_;
  Transfers& transfers_;
  const BoundPlan& bound_;
  std::vector<Launch> launches_;
  std::optional<GraphRace> graphs_;
  std::optional<GraphsBetweenSums> graphs_between_sums_;  // in its place, on several ranks
  bool can_capture_ = false, has_run_ = false;
};

}  // namespace

std::unique_ptr<Executable> make_executable(Device& device, Transfers& transfers, const BoundPlan& bound, bool tune) {
  return std::make_unique<CudaExecutable>(device, transfers, bound, tune);
}

}  // namespace cortado::cuda
