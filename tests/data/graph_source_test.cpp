#include "data/graph_source.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "data/graph_batch.h"

namespace cortado {
namespace {

// Graph g is a chain of 1 + 13g mod 50 nodes, and has the label g.
GraphSet chains(int count) {
  GraphSet set{.graph_starts = {0}, .relations = 2, .labels = {1, {}}, .labels_are_of_graphs = true};
  for (int32_t graph = 0; graph < count; ++graph) {
    const int32_t first = set.graph_starts.back(), end = first + 1 + graph * 13 % 50;
    for (int32_t node = first + 1; node < end; ++node) set.edges.push_back({node - 1, node, node % 2});
    set.graph_starts.push_back(end);
    set.chosen.push_back(graph);
    set.labels.values.push_back(static_cast<float>(graph));
  }
  return set;
}

std::vector<float> graphs_in(const Batch& batch) {
  const std::span<const float> labels = batch[kFirstGraphTable].as<float>();
  return {labels.begin(), labels.end()};
}

TEST(GraphSource, JoinsGraphsAndRunsOnOverTheEnd) {
  const std::unique_ptr<Source> source = open_graph_source(chains(3), {.reverse_edges = true, .batch_size = 2}, {});
  EXPECT_EQ(graphs_in(source->next()), (std::vector<float>{0, 1}));
  const Batch batch = source->next();
  EXPECT_EQ(graphs_in(batch), (std::vector<float>{2, 0}));
  EXPECT_EQ(batch[kGraphOfNode].spec.shape, Shape{27 + 1});
  EXPECT_EQ(batch[kGraphOfNode].as<int32_t>().back(), 1);
  const std::span<const int32_t> starts = batch[kRelationStarts].as<int32_t>();
  EXPECT_EQ(std::vector(starts.begin(), starts.end()), (std::vector<int32_t>{0, 13, 26, 39, 52}));
  for (const GraphEdge& edge : batch[kEdgesByRelation].as<GraphEdge>().first(52)) {
    EXPECT_EQ(edge.target - edge.source, edge.relation < 2 ? 1 : -1);
    EXPECT_LT(std::max(edge.source, edge.target), 27);
  }
}

TEST(GraphSource, NoBatchExceedsTheLargestAndPaddedShapesRepeat) {
  const struct {
    const char* why;
    int graphs, batch_size;
    bool shuffle;
  } cases[] = {{"in order", 101, 16, false},
               {"shuffled", 400, 16, true},
               {"a graph twice in a batch", 5, 2, true},
               {"more than the set", 3, 7, true}};
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    const std::unique_ptr<Source> source =
        open_graph_source(chains(c.graphs), {.batch_size = c.batch_size, .shuffle = c.shuffle, .pad_nodes = true},
                          {.random = Random(5), .threads = 1});
    const std::vector<TensorSpec> largest = source->largest_specs();
    std::set<int64_t> real_sizes, padded_sizes;
    for (int i = 0; i < 200; ++i) {
      const Batch batch = source->next();
      for (size_t k = 0; k < batch.size(); ++k) ASSERT_LE(batch[k].spec.bytes(), largest[k].bytes());
      real_sizes.insert(batch[kGraphStarts].as<int32_t>().back());
      padded_sizes.insert(batch[kGraphOfNode].spec.shape[0]);
    }
    EXPECT_GT(real_sizes.size(), 2U);
    EXPECT_LE(padded_sizes.size(), 2U);
    if (!c.shuffle) {
      EXPECT_EQ(*real_sizes.rbegin(), largest[kGraphOfNode].shape[0]);
    }
  }
}

TEST(GraphSource, ResumesAtAPosition) {
  const auto open = [] {
    return open_graph_source(chains(30), {.batch_size = 8, .shuffle = true}, {.random = Random(2)});
  };
  const std::unique_ptr<Source> unbroken = open(), resumed = open();
  for (int i = 0; i < 5; ++i) unbroken->recycle(unbroken->next());
  resumed->seek(unbroken->position());
  const Batch expected = unbroken->next(), actual = resumed->next();
  for (size_t k = 0; k < expected.size(); ++k) EXPECT_EQ(actual[k].bytes, expected[k].bytes);
}

}  // namespace
}  // namespace cortado
