#include <algorithm>
#include <cmath>
#include <map>

#include "backends/reference.h"
#include "base/random.h"
#include "data/graph_batch.h"
#include "ir/graph_ops.h"

namespace cortado::op_table {
namespace {

using Key = SegmentOp::Key;

// Node 3 receives, and node 5 sends, more edges than several chunks hold. The last node and the last relation have
// none, and unused rows follow the last edge.
class TrialGraph {
 public:
  static constexpr int64_t kNodes = 18, kRelations = 4;

  TrialGraph(Trial& trial, bool normalize, int32_t nodes = kNodes) : trial_(trial), normalize_(normalize) {
    const int edges = nodes * 17;
    GraphSet set{.graph_starts = {0, nodes}, .chosen = {0}, .relations = kRelations};
    const Random random(1);
    for (int i = 0; i < edges; ++i) {
      const auto pick = [&](int draw, int64_t bound) {
        return static_cast<int32_t>(random.fork(draw).below(i, bound));
      };
      const bool is_busy = i % 2 == 0;
      set.edges.push_back({is_busy ? 5 : pick(0, nodes - 1), i % 3 == 0 ? 3 : pick(1, nodes - 1),
                           is_busy ? 1 : pick(2, kRelations - 1)});
    }
    edges_ = set.edges;
    for (const GraphEdge& edge : edges_) ++alike_[{edge.target, edge.relation}];
    const GraphJoiner joiner(std::move(set), false);
    for (const TensorSpec& spec : joiner.specs(1, {nodes, edges + 70})) batch_.emplace_back(spec);
    joiner.join(joiner.chosen(), batch_);
  }

  SortedEdges sorted(Key key) {
    const int starts = key == Key::kTarget ? kTargetStarts : key == Key::kSource ? kSourceStarts : kRelationStarts;
    return {feed(starts), feed(starts + 1), key, normalize_};
  }

  // Expects `value` to be what add(sums, source, relation, target, weight) adds up over the edges.
  template <typename Add>
  void expect(const std::string& name, Value value, Add add) {
    trial_.expect(name, trial_.derive(value, {}, [&] {
      Sums sums(value.shape().count());
      for (const GraphEdge& edge : edges_) {
        const int alike = alike_[{edge.target, edge.relation}];
        add(sums, int64_t{edge.source}, int64_t{edge.relation}, int64_t{edge.target},
            normalize_ ? 1.0 / static_cast<double>(alike) : 1.0);
      }
      return std::move(sums).finish();
    }));
  }

 private:
  Value feed(int index) {
    const std::string name = "graph " + std::to_string(index);
    trial_.given.push_back({name, false, batch_[index].bytes});
    return trial_.builder.input(name, batch_[index].spec);
  }

  Trial& trial_;
  bool normalize_;
  std::vector<GraphEdge> edges_;
  std::map<std::pair<int, int>, int> alike_;  // by target and relation
  Batch batch_;
};

constexpr int64_t kNodes = TrialGraph::kNodes, kRelations = TrialGraph::kRelations;

Case bases(const std::string& why, int64_t count, int64_t width, bool normalize, int32_t nodes = kNodes) {
  return {"bases, " + why, [=](Trial& t) {
            TrialGraph graph(t, normalize, nodes);
            const SortedEdges by_target = graph.sorted(Key::kTarget);
            const Tensor x = t.input({{nodes, width}}), a = t.input({{kRelations, count}}),
                         table = t.input({{count, nodes, width}});
            const Value by_node = permute(table.value, {1, 0, 2});
            // Calls term(basis, column) for each.
            const auto each = [&](const auto& term) {
              for (int64_t i = 0; i < count * width; ++i) term(i / width, i % width);
            };
            graph.expect(
                "mix", edge_mix(by_target, x.value, a.value), [&](Sums& sums, auto j, auto r, auto i, double w) {
                  each([&](auto b, auto k) {
                    sums.add((i * count + b) * width + k, w * a.numbers()[r * count + b] * x.numbers()[j * width + k]);
                  });
                });
            graph.expect("mix backwards", edge_mix(graph.sorted(Key::kSource), x.value, a.value),
                         [&](Sums& sums, auto j, auto r, auto i, double w) {
                           each([&](auto b, auto k) {
                             sums.add((j * count + b) * width + k,
                                      w * a.numbers()[r * count + b] * x.numbers()[i * width + k]);
                           });
                         });
            graph.expect("look-up", edge_mixed_look_up(by_target, by_node, a.value),
                         [&](Sums& sums, auto j, auto r, auto i, double w) {
                           each([&](auto b, auto k) {
                             sums.add(i * width + k,
                                      w * a.numbers()[r * count + b] * table.numbers()[(b * nodes + j) * width + k]);
                           });
                         });
            graph.expect("gradient", edge_mix_gradient(graph.sorted(Key::kRelation), by_node, x.value),
                         [&](Sums& sums, auto j, auto r, auto i, double w) {
                           each([&](auto b, auto k) {
                             sums.add(r * count + b,
                                      w * table.numbers()[(b * nodes + j) * width + k] * x.numbers()[i * width + k]);
                           });
                         });
          }};
}

Case matrices(const std::string& why, int64_t blocks, int64_t in, int64_t out, bool normalize) {
  return {"matrices, " + why, [=](Trial& t) {
            TrialGraph graph(t, normalize);
            const Tensor x = t.input({{kNodes, blocks, in}}), dy = t.input({{kNodes, blocks, out}});
            const Tensor weights = t.input({{kRelations, blocks, in, out}, DType::kF32});
            // Calls term(offset in a relation's weights, column of x, column of y) for each weight.
            const auto each = [&](const auto& term) {
              for (int64_t k = 0; k < blocks * in * out; ++k) term(k, k / out, k / (in * out) * out + k % out);
            };
            const int64_t size = blocks * in * out;
            graph.expect("y", edge_transform(graph.sorted(Key::kTarget), x.value, weights.value),
                         [&](Sums& sums, auto j, auto r, auto i, double w) {
                           each([&](auto k, auto from, auto to) {
                             sums.add(i * blocks * out + to,
                                      w * x.numbers()[j * blocks * in + from] * weights.numbers()[r * size + k]);
                           });
                         });
            graph.expect("dw", edge_transform_gradient(graph.sorted(Key::kRelation), x.value, dy.value),
                         [&](Sums& sums, auto j, auto r, auto i, double w) {
                           each([&](auto k, auto from, auto to) {
                             sums.add(r * size + k,
                                      w * x.numbers()[j * blocks * in + from] * dy.numbers()[i * blocks * out + to]);
                           });
                         });
          }};
}

Case look_up(const std::string& why, int64_t blocks, int64_t width) {
  return {
      "look-up, " + why, [=](Trial& t) {
        TrialGraph graph(t, true);
        const int64_t rows = kNodes / blocks;
        const Tensor weights = t.input({{kRelations, blocks, rows, width}}), dy = t.input({{kNodes, blocks, width}});
        graph.expect("y", edge_look_up(graph.sorted(Key::kTarget), weights.value),
                     [&](Sums& sums, auto j, auto r, auto i, double w) {
                       for (int64_t k = 0; k < width; ++k)
                         sums.add((i * blocks + j / rows) * width + k,
                                  w * weights.numbers()[(r * kNodes + j) * width + k]);
                     });
        graph.expect("dw", edge_look_up_gradient(graph.sorted(Key::kSource), dy.value, kRelations),
                     [&](Sums& sums, auto j, auto r, auto i, double w) {
                       for (int64_t k = 0; k < width; ++k)
                         sums.add((r * kNodes + j) * width + k, w * dy.numbers()[(i * blocks + j / rows) * width + k]);
                     });
      }};
}

// Graphs of one node, of exactly a chunk, of a long run that starts at a cut and of one that does not; then idle nodes.
Case node_pooling(int64_t width) {
  return {"nodes pooled, " + std::to_string(width) + " wide", [=](Trial& t) {
            const Numbers starts = {0, 1, 33, 64, 165, 270};
            const int64_t graphs = std::ssize(starts) - 1;
            const auto graph_of = [&](double, int64_t node) {
              const auto after = std::upper_bound(starts.begin(), starts.end(), static_cast<double>(node));
              return after == starts.end() ? -1.0 : static_cast<double>(after - starts.begin() - 1);
            };
            const GraphNodes nodes{t.input({{graphs + 1}, DType::kI32}, cycle(starts)).value,
                                   t.input({{310}, DType::kI32}, graph_of).value};
            const Tensor x = t.input({{310, width}}, between(-4, -1));
            Sums sums(graphs * width);
            Reference largest{Numbers(graphs * width, -HUGE_VAL), Numbers(graphs * width)};
            for (int64_t i = 0; i < static_cast<int64_t>(starts.back()) * width; ++i) {
              const int64_t place = static_cast<int64_t>(graph_of(0, i / width)) * width + i % width;
              sums.add(place, x.numbers()[i]);
              largest.numbers[place] = std::max(largest.numbers[place], x.numbers()[i]);
            }
            t.expect("sum", t.derive(sum_nodes(nodes, x.value), {x}, [&] { return std::move(sums).finish(); }));
            t.expect("max", t.derive(max_nodes(nodes, x.value), {x}, [&] { return largest; }));
          }};
}

}  // namespace

std::vector<Case> segment_cases() {
  return {bases("a part of a tile", 5, 16, true),
          bases("two tiles, a CPU's narrow vectors", 11, 12, false),
          bases("one", 1, 4, true),
          bases("several bands of sources", 2, 4, true, 281),
          matrices("full", 1, 12, 16, true),
          matrices("blocks", 3, 8, 4, false),
          look_up("whole vectors", 1, 16),
          look_up("odd width", 1, 7),
          look_up("blocks", 3, 4),
          node_pooling(16),
          node_pooling(3)};
}

}  // namespace cortado::op_table
