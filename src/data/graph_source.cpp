#include "data/graph_source.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "cortado/error.h"
#include "data/graph_batch.h"
#include "data/prefetcher.h"
#include "data/record_order.h"

namespace cortado {
namespace {

class WholeGraph final : public Source {
 public:
  explicit WholeGraph(GraphJoiner joiner) : joiner_(std::move(joiner)) {}

  std::vector<TensorSpec> specs() const override {
    return joiner_.specs(std::ssize(joiner_.chosen()), joiner_.size_of(joiner_.chosen()));
  }
  Batch next() override {
    const std::vector<TensorSpec> forms = specs();
    Batch batch(forms.begin(), forms.end());
    joiner_.join(joiner_.chosen(), batch);
    return batch;
  }
  int64_t position() const override { return 0; }
  void seek(int64_t /*position*/) override {}
  bool is_constant() const override { return true; }

 private:
  GraphJoiner joiner_;
};

GraphSize larger_of(const GraphSize& a, const GraphSize& b) {
  return {std::max(a.nodes, b.nodes), std::max(a.edges, b.edges)};
}

// Each size that a batch may be padded to, from the smallest up. One is a little above `usual`, and the last is
// `largest`.
std::vector<GraphSize> capacities_around(const GraphSize& usual, const GraphSize& largest) {
  constexpr double kMargin = 1.04, kStep = 1.4;
  // A GPU takes no longer for this many nodes than for fewer.
  constexpr int64_t kFewNodes = 4096, kRounding = 32;
  const auto scaled = [&](double factor) {
    const auto scale = [&](int64_t size, int64_t most) {
      return std::min(most, (static_cast<int64_t>(static_cast<double>(size) * factor) / kRounding + 1) * kRounding);
    };
    return GraphSize{scale(usual.nodes, largest.nodes), scale(usual.edges + 1, largest.edges)};
  };
  double factor = kMargin;
  while (scaled(factor / kStep).nodes > kFewNodes) factor /= kStep;
  std::vector<GraphSize> capacities = {scaled(factor)};
  while (!capacities.back().holds(largest)) {
    factor *= kStep;
    capacities.push_back(scaled(factor));
  }
  return capacities;
}

class GraphBatchMaker final : public BatchMaker {
 public:
  GraphBatchMaker(GraphJoiner joiner, const GraphBatching& batching, const Random& random)
      : joiner_(std::move(joiner)), batching_(batching), order_({.shuffle = batching.shuffle}, random) {
    const GraphSize largest = batching.shuffle ? largest_in_any_order() : largest_in_order();
    if (largest.nodes >= Shape::kMaxCount) throw UserError("a batch would have up to {} nodes", largest.nodes);
    capacities_ = capacities_around(usual_size(), largest);
  }

  std::vector<TensorSpec> largest_specs() const override {
    return joiner_.specs(batching_.batch_size, capacities_.back());
  }

  std::vector<TensorSpec> specs_at(int64_t position) const override {
    const GraphSize size = joiner_.size_of(graphs_at(position, order_));
    const auto fitting =
        std::find_if(capacities_.begin(), capacities_.end(), [&](auto& each) { return each.holds(size); });
    // None may fit if the run was resumed with another batch size.
    GraphSize capacity = fitting != capacities_.end() ? *fitting : larger_of(size, capacities_.back());
    if (!batching_.pad_nodes) capacity.nodes = size.nodes;
    return joiner_.specs(batching_.batch_size, capacity);
  }

  // Sorting by relation needs the whole batch, so the call for its first samples makes all of it. Threads still work on
  // several batches at once.
  void fill(int64_t position, int begin, int /*end*/, Batch& batch) const override {
    if (begin == 0) joiner_.join(graphs_at(position, order_), batch);
  }

  // What a RecordOrder asks of its source.
  int64_t size() const { return std::ssize(joiner_.chosen()); }
  bool has(int64_t index) const { return index < size(); }

 private:
  std::vector<int32_t> graphs_at(int64_t position, const RecordOrder& order) const {
    std::vector<int32_t> graphs(batching_.batch_size);
    for (int32_t& graph : graphs) graph = joiner_.chosen()[order.index_at(position++, *this)];
    return graphs;
  }
  GraphSize size_of_record(int64_t index) const { return joiner_.size_of({&joiner_.chosen()[index % size()], 1}); }

  // The largest of a sample of batches, which is the same for every seed.
  GraphSize usual_size() const {
    constexpr int64_t kSampledGraphs = 1 << 18;
    const int64_t batches = std::clamp<int64_t>(kSampledGraphs / batching_.batch_size, 1, 1024);
    const RecordOrder order({.shuffle = batching_.shuffle}, Random(0));
    GraphSize usual;
    for (int64_t i = 0; i < batches; ++i)
      usual = larger_of(usual, joiner_.size_of(graphs_at(i * batching_.batch_size, order)));
    return usual;
  }

  // Batches run on over the end of the set, so they start at every multiple of this.
  int64_t start_spacing() const { return std::gcd<int64_t>(batching_.batch_size, size()); }

  GraphSize largest_in_order() const {
    GraphSize window = joiner_.size_of(graphs_at(0, order_)), largest;
    for (int64_t start = 0; start < size(); ++start) {
      if (start % start_spacing() == 0) largest = larger_of(largest, window);
      const GraphSize leaving = size_of_record(start), entering = size_of_record(start + batching_.batch_size);
      window = {window.nodes + entering.nodes - leaving.nodes, window.edges + entering.edges - leaving.edges};
    }
    return largest;
  }

  // At worst, a batch gets the largest graphs of each epoch that it reaches into.
  GraphSize largest_in_any_order() const {
    const auto most = [&](int64_t GraphSize::*measure) {
      std::vector<int64_t> sums(size() + 1);  // of the 0, 1, 2... largest
      for (int64_t i = 0; i < size(); ++i) sums[i + 1] = size_of_record(i).*measure;
      std::sort(sums.begin() + 1, sums.end(), std::greater<>());
      std::partial_sum(sums.begin(), sums.end(), sums.begin());
      int64_t result = 0;
      for (int64_t start = 0; start < size(); start += start_spacing()) {
        const int64_t first = std::min<int64_t>(batching_.batch_size, size() - start),
                      rest = batching_.batch_size - first;
        result = std::max(result, sums[first] + rest / size() * sums.back() + sums[rest % size()]);
      }
      return result;
    };
    return {most(&GraphSize::nodes), most(&GraphSize::edges)};
  }

  GraphJoiner joiner_;
  GraphBatching batching_;
  RecordOrder order_;
  std::vector<GraphSize> capacities_;
};

}  // namespace

std::unique_ptr<Source> open_graph_source(GraphSet set, const GraphBatching& batching, const SourceOptions& options) {
  GraphJoiner joiner(std::move(set), batching.reverse_edges);
  if (batching.batch_size == 0) return std::make_unique<WholeGraph>(std::move(joiner));
  return prefetch(std::make_unique<GraphBatchMaker>(std::move(joiner), batching, options.random), batching.batch_size,
                  options);
}

}  // namespace cortado
