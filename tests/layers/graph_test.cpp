// The graph layers against a plain computation for each edge, and against finite differences.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "formats/prototxt/prototxt.h"
#include "measure/gradient_check.h"
#include "proto/caffe.pb.h"
#include "support/scratch_folder.h"
#include "support/small_nets.h"

namespace cortado {
namespace {

using Numbers = std::vector<double>;
using Floats = std::vector<float>;
using testing::ScratchFolder;

constexpr int kNodes = 12, kRelations = 4;
struct Edge {
  int source, relation, target;
};

// With duplicates, self loops, a node that gets many edges, an isolated node (10) and an empty relation (2).
// The ids are spread out over `nodes`.
std::vector<Edge> awkward_edges(int nodes) {
  std::vector<Edge> edges = {{11, 3, 0}, {4, 0, 4}, {1, 1, 2}, {1, 1, 2}};
  const Random random(7);
  for (int i = 0; i < 150; ++i) {
    const auto pick = [&](int draw, int bound) { return static_cast<int>(random.fork(draw).below(i, bound)); };
    edges.push_back({pick(0, 10), pick(1, 2), i % 2 == 0 ? 6 : pick(2, 10)});
  }
  for (Edge& e : edges) e = {e.source * (nodes - 1) / (kNodes - 1), e.relation, e.target * (nodes - 1) / (kNodes - 1)};
  return edges;
}

struct Form {
  const char* why;
  int in, out;  // `in` is 0 for one-hot node ids
  int bases = 0, blocks = 0;
  bool self_loop = true, bias = true, normalize = true, reverse = false;
  int relations = 0, nodes = kNodes;
};

const Form kForms[] = {
    {"full", 5, 7},
    {"full, bare", 16, 16, 0, 0, false, false, false},
    {"full, one wide, spare relations", 1, 1, 0, 0, true, true, true, true, 11},
    {"bases, summed first", 5, 7, 3},
    {"bases, multiplied first", 13, 3, 2, 0, true, false, true, true},
    {"many bases, spare relations", 4, 16, 9, 0, false, true, false, false, 6},
    {"enough nodes to multiply in pieces, with a rest", 4, 6, 2, 0, true, true, true, false, 0, 601},
    {"one basis", 3, 5, 1},
    {"blocks", 6, 15, 0, 3},
    {"blocks of one", 4, 4, 0, 4, false, true, false, true},
    {"one-hot, full", 0, 16, 0, 0, true, false, true, true},
    {"one-hot, odd width, spare relations", 0, 3, 0, 0, false, true, false, false, 5},
    {"one-hot, bases", 0, 5, 3},
    {"one-hot, bases, whole vectors", 0, 8, 2, 0, false},
    {"one-hot, blocks", 0, 6, 0, 3},
};

// A layer that holds random numbers, and gets a gradient.
std::string random_blob(const std::string& name, const Shape& shape) {
  return fmt::format(R"(layer {{ name: "{0}" type: "DummyData" top: "{0}"
      dummy_data_param {{ {1} data_filler {{ type: "gaussian" }} }} }})",
                     name, shape_block(shape));
}

// The loss is the sum of y times random numbers.
std::string weighed_sum(const Shape& shape) {
  return random_blob("dy", shape) +
         R"(layer { name: "loss" type: "Eltwise" bottom: "y" bottom: "dy" top: "loss" loss_weight: 1
      eltwise_param { operation: PROD } })";
}

std::string net_text(const Form& f, const ScratchFolder& folder) {
  std::string lines;
  for (const Edge& edge : awkward_edges(f.nodes))
    lines += fmt::format("{} {} {}\n", edge.source, edge.relation, edge.target);
  const auto if_given = [](const char* field, int value) {
    return value > 0 ? fmt::format("{}: {} ", field, value) : "";
  };
  return fmt::format(
      R"(force_backward: true
      layer {{ name: "graph" type: "GraphData" top: "graph" graph_data_param {{ edges: "{}" reverse_edges: {} }} }} {}
      layer {{ name: "conv" type: "RelGraphConv" bottom: "graph" {} top: "y" rel_graph_conv_param {{
        num_output: {} {} self_loop: {} bias_term: {} normalize: {}
        weight_filler {{ type: "gaussian" std: 0.5 }} bias_filler {{ type: "gaussian" }} }} }} {})",
      folder.write("edges.txt", lines), f.reverse, f.in > 0 ? random_blob("x", {f.nodes, f.in}) : "",
      f.in > 0 ? "bottom: 'x'" : "", f.out,
      if_given("num_bases", f.bases) + if_given("num_blocks", f.blocks) + if_given("num_relations", f.relations),
      f.self_loop, f.bias, f.normalize, weighed_sum({f.nodes, f.out}));
}

// The layer's definition, one product at a time, with the gradients of the sum of y * dy.
class PerEdgeReference {
 public:
  PerEdgeReference(const Form& form, std::vector<Floats> blobs, Floats x, Floats dy)
      : f_(form),
        in_(form.in > 0 ? form.in : form.nodes),
        blobs_(std::move(blobs)),
        x_(std::move(x)),
        dy_(std::move(dy)) {
    y.resize(dy_.size());
    dx.resize(x_.size());
    for (const Floats& blob : blobs_) gradients.emplace_back(blob.size());
    std::vector<Edge> edges = awkward_edges(form.nodes);
    for (const Edge& e : f_.reverse ? awkward_edges(form.nodes) : std::vector<Edge>())
      edges.push_back({e.target, e.relation + kRelations, e.source});
    std::map<std::pair<int, int>, int> counts;
    for (const Edge& e : edges) ++counts[{e.target, e.relation}];
    for (const Edge& e : edges) add_edge(e, f_.normalize ? 1.0 / counts[{e.target, e.relation}] : 1.0);

    const int own = f_.bases > 0 ? 2 : 1;
    for (int i = 0; f_.self_loop && i < form.nodes; ++i) {
      for (int k = 0; k < in_ * f_.out; ++k) add_product({i, 0, i}, k / f_.out, k % f_.out, 1, own, k);
    }
    for (size_t i = 0; f_.bias && i < y.size(); ++i) {
      y[i] += blobs_.back()[i % f_.out];
      gradients.back()[i % f_.out] += dy_[i];
    }
  }

  Numbers y, dx;
  std::vector<Numbers> gradients;

 private:
  void add_edge(const Edge& e, double share) {
    const int blocks = std::max(f_.blocks, 1), rows = in_ / blocks, columns = f_.out / blocks;
    for (int k = 0; k < in_ * f_.out; ++k) {
      const int row = k / f_.out, column = k % f_.out;
      if (f_.bases == 0 && row / rows == column / columns) {
        add_product(e, row, column, share, 0, (e.relation * in_ + row) * columns + column % columns);
      }
      for (int b = 0; b < f_.bases; ++b) {
        const int place = e.relation * f_.bases + b;
        gradients[1][place] += share * add_product(e, row, column, share * blobs_[1][place], 0, b * in_ * f_.out + k);
      }
    }
  }
  // Returns the derivative by `factor`.
  double add_product(const Edge& e, int row, int column, double factor, int blob, int place) {
    const int from = e.source * in_ + row, to = e.target * f_.out + column;
    const double x = f_.in > 0 ? x_[from] : row == e.source ? 1.0 : 0.0, weight = blobs_[blob][place];
    y[to] += factor * x * weight;
    if (f_.in > 0) dx[from] += factor * weight * dy_[to];
    gradients[blob][place] += factor * x * dy_[to];
    return x * weight * dy_[to];
  }

  Form f_;
  int in_;
  std::vector<Floats> blobs_;
  Floats x_, dy_;
};

// The tolerance is a share of the largest expected number.
template <typename Expected>
void expect_close(const std::string& what, const Floats& actual, const Expected& expected, double tolerance = 1e-5) {
  ASSERT_EQ(actual.size(), expected.size()) << what;
  double largest = 1e-2;
  for (const double number : expected) largest = std::max(largest, std::abs(number));
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], tolerance * largest) << what << " at " << i;
}

void expect_per_edge_results(const Form& form, const Net& net, Backend& backend, const Target& target,
                             double tolerance) {
  const int y = net.find_blob("y"), dy = net.find_blob("dy"), x = form.in > 0 ? net.find_blob("x") : dy;
  NetProbe probe(
      net, backend,
      {.target = target, .trace = {TraceOptions::Gradients::kAll}, .blobs = {x, y, dy}, .blob_gradients = {x}}, {});
  NetProbe::Result result = probe.run();
  std::vector<Floats> blobs(net.params().size());
  for (int i = 0; i < std::ssize(blobs); ++i) blobs[i] = probe.read_param(i);
  const PerEdgeReference reference(form, blobs, result.blobs[x], result.blobs[dy]);
  expect_close("y", result.blobs[y], reference.y, tolerance);
  if (form.in > 0) expect_close("dx", result.blob_gradients[x], reference.dx, tolerance);
  for (int i = 0; i < std::ssize(blobs); ++i) {
    expect_close(fmt::format("gradient {}", i), result.param_gradients[i], reference.gradients[i], tolerance);
  }
}

void expect_finite_differences(const std::string& text, const std::string& type, const TestDevice& device) {
  int checked = 0;
  check_gradients(parse_net(text, "net.prototxt"), {.training = true, .log = false}, *device.backend,
                  {.target = device.target}, [&](const GradientFinding& finding) {
                    if (finding.type != type) return;
                    if (!finding.is_param && finding.index == 0) {
                      EXPECT_FALSE(finding.has_gradient) << "the graph";
                      return;
                    }
                    ++checked;
                    EXPECT_TRUE(finding.has_gradient && finding.agreed > 0 && finding.failed == 0)
                        << (finding.is_param ? "blob " : "bottom ") << finding.index << ": " << finding.computed
                        << " against " << finding.estimated;
                  });
  EXPECT_GT(checked, 0);
}

TEST(RelGraphConv, EveryFormAgreesWithAPerEdgeReference) {
  const ScratchFolder folder;
  for (const Form& form : kForms) {
    const std::unique_ptr<Net> net = net_from(net_text(form, folder));
    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(fmt::format("{} on the {}", form.why, device.name));
      expect_per_edge_results(form, *net, *device.backend, device.target, 1e-5);
      if (!device.target.gpu) expect_per_edge_results(form, *net, *device.backend, {.optimize = false}, 1e-5);
      if (!device.target.gpu || form.bases == 3)
        expect_per_edge_results(form, *net, *device.backend, {device.target.gpu, Precision::kBf16}, 3e-2);
    }
  }
}

TEST(RelGraphConv, EveryFormPassesTheFiniteDifferenceCheck) {
  const ScratchFolder folder;
  for (const Form& form : kForms) {
    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(fmt::format("{} on the {}", form.why, device.name));
      expect_finite_differences(net_text(form, folder), "RelGraphConv", device);
    }
  }
}

TEST(RelGraphConv, HasItsBlobsInOrderWithTheFansOfOneMatrix) {
  const ScratchFolder folder;
  const struct {
    Form form;
    std::vector<Shape> blobs;
  } cases[] = {
      {{"full", 6, 9}, {{4, 6, 9}, {6, 9}, {9}}},
      {{"bases", 6, 9, 2, 0, true, false, true, true}, {{2, 6, 9}, {8, 2}, {6, 9}}},
      {{"blocks", 6, 9, 0, 3, false}, {{4, 3, 2, 3}, {9}}},
      {{"one-hot", 0, 9, 0, 0, true, false}, {{4, kNodes, 9}, {kNodes, 9}}},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.form.why);
    const std::unique_ptr<Net> net = net_from(net_text(c.form, folder));
    ASSERT_EQ(net->params().size(), c.blobs.size());
    for (size_t i = 0; i < c.blobs.size(); ++i) EXPECT_EQ(net->params()[i].shape, c.blobs[i]);
    EXPECT_EQ(net->params()[0].filler.fan_in, c.form.in > 0 ? 6 : kNodes);
    EXPECT_EQ(net->params()[0].filler.fan_out, 9);
  }
}

// Graph g of `count` is a ring of 1 + 7g mod 40 nodes, with two attributes and a class for every third node. Returns
// the start of a GraphData layer's options.
std::string write_set(const ScratchFolder& folder, int count) {
  std::map<std::string, std::string> files;
  const Random random(3);
  for (int graph = 0, first = 1; graph < count; ++graph) {
    const int size = 1 + graph * 7 % 40;
    for (int node = first; node < first + size; ++node) {
      files["graph_indicator"] += fmt::format("{}\n", graph + 1);
      files["A"] += fmt::format("{}, {}\n", node, first + (node - first + 1) % size);
      files["edge_labels"] += fmt::format("{}\n", node % 3);
      files["node_attributes"] += fmt::format("{}, {}\n", random.gaussian(node), random.fork(1).gaussian(node) - 3);
      if (node % 3 == 1) files["classes"] += fmt::format("{} {}\n", node, node % 2);
    }
    files["graph_labels"] += fmt::format("{}\n", graph % 2);
    first += size;
  }
  for (const auto& file : files) folder.write("rings_" + file.first + ".txt", file.second);
  return fmt::format(R"(force_backward: true layer {{ name: "graph" type: "GraphData" top: "graph" top: "label" top: "x"
      graph_data_param {{ source: "{}" )",
                     folder.path());
}

TEST(GraphPooling, GivesOneRowForEachGraph) {
  constexpr int kGraphs = 6;
  const ScratchFolder folder;
  for (const std::string method : {"SUM", "MEAN", "MAX"}) {
    const std::string text = write_set(folder, kGraphs) +
                             R"(} } layer { name: "pool" type: "GraphPooling" bottom: "graph" bottom: "x"
        top: "y" graph_pooling_param { pool: )" +
                             method + "} }" + weighed_sum({kGraphs, 2});
    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(method + " on the " + device.name);
      const std::unique_ptr<Net> net = net_from(text);
      const int x = net->find_blob("x"), y = net->find_blob("y");
      NetProbe::Result result = NetProbe(*net, *device.backend, {.target = device.target, .blobs = {x, y}}, {}).run();
      Numbers expected(2 * size_t{kGraphs}, method == "MAX" ? -HUGE_VAL : 0);
      for (int graph = 0, next = 0; graph < kGraphs; ++graph) {
        const int size = 1 + graph * 7 % 40;
        for (int i = 0; i < 2 * size; ++i) {
          double& total = expected[2 * graph + i % 2];
          const double value = result.blobs[x][next++];
          total = method == "MAX" ? std::max(total, value) : total + value / (method == "MEAN" ? size : 1);
        }
      }
      expect_close("y", result.blobs[y], expected);
      expect_finite_differences(text, "GraphPooling", device);
    }
  }
}

TEST(GraphPooling, TiesShareTheGradient) {
  const ScratchFolder folder;
  const std::unique_ptr<Net> net =
      net_from(fmt::format(R"(
      layer {{ name: "graph" type: "GraphData" top: "graph" top: "x" graph_data_param {{ edges: "{}" features: "{}" }} }}
      layer {{ name: "pool" type: "GraphPooling" bottom: "graph" bottom: "x" top: "y" loss_weight: 1 graph_pooling_param {{ pool: MAX }} }})",
                           folder.write("edges", "0 0 2"), folder.write("x", "2 5\n2 1\n1 1")));
  const int x = net->find_blob("x");
  for (const TestDevice& device : test_devices()) {
    NetProbe probe(*net, *device.backend,
                   {.target = device.target, .trace = {TraceOptions::Gradients::kAll}, .blob_gradients = {x}}, {});
    EXPECT_EQ(probe.run().blob_gradients[x], (Floats{0.5, 1, 0.5, 0, 0, 0}));
  }
}

TEST(GraphData, IdleNodesChangeNoResult) {
  const ScratchFolder folder;
  const std::string body = R"(
      layer { name: "conv" type: "RelGraphConv" bottom: "graph" bottom: "x" top: "h"
        rel_graph_conv_param { num_output: 5 num_bases: 2 weight_filler { type: "xavier" } bias_filler { value: 1 } } }
      layer { name: "norm" type: "BatchNorm" bottom: "h" top: "h" }
      layer { name: "scale" type: "Scale" bottom: "h" top: "h" scale_param { bias_term: true bias_filler { value: 0.5 } } }
      layer { name: "relu" type: "ReLU" bottom: "h" top: "h" }
      layer { name: "drop" type: "Dropout" bottom: "h" top: "h" }
      layer { name: "out" type: "RelGraphConv" bottom: "graph" bottom: "h" top: "y"
        rel_graph_conv_param { num_output: 2 weight_filler { type: "xavier" } } })";
  const std::string by_node = fmt::format("labels: '{}'", folder.path("rings_classes.txt"));
  const std::string node_loss =
      R"(layer { name: "loss" type: "SoftmaxWithLoss" bottom: "y" bottom: "label" top: "loss" loss_param { ignore_label: -1 )";
  const auto pooled = [](const std::string& method) {
    return R"(layer { name: "pool" type: "GraphPooling" bottom: "graph" bottom: "y" top: "p" graph_pooling_param { pool: )" +
           method + R"(} } layer { name: "loss" type: "SoftmaxWithLoss" bottom: "p" bottom: "label" top: "loss" })";
  };
  const struct {
    const char* why;
    std::string labels, head;
    bool is_padded;
  } cases[] = {
      {"mean of each graph", "", pooled("MEAN"), true},
      {"maximum of each graph", "", pooled("MAX"), true},
      {"classes of nodes", by_node, node_loss + "} }", true},
      {"a loss that counts all rows", by_node, node_loss + "normalization: FULL } }", false},
      {"a sum over nodes", "", R"(layer { name: "loss" type: "Reduction" bottom: "y" top: "loss" loss_weight: 1 })",
       false},
      {"nodes as an output", "", pooled("SUM") + R"(layer { name: "shown" type: "TanH" bottom: "y" top: "shown" })",
       false},
  };
  for (const auto& c : cases) {
    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(fmt::format("{} on the {}", c.why, device.name));
      const std::string text = write_set(folder, 20) + c.labels + " batch_size: 4 } }" + body + c.head;
      const std::unique_ptr<Net> exact = net_from(text), padded = net_from(text, {.pad_graphs = true});
      EXPECT_EQ(exact->blobs()[0].shape, Shape{1 + 8 + 15 + 22});
      ASSERT_EQ(padded->blobs()[0].shape != exact->blobs()[0].shape, c.is_padded);
      if (!c.is_padded) continue;
      const ProbeOptions options{.target = device.target, .trace = {TraceOptions::Gradients::kLearning}};
      NetProbe exact_probe(*exact, *device.backend, options, {}), padded_probe(*padded, *device.backend, options, {});
      NetProbe::Result expected = exact_probe.run(), actual = padded_probe.run();
      EXPECT_NEAR(actual.loss, expected.loss, 1e-5);
      for (int i = 0; i < std::ssize(exact->params()); ++i) {
        expect_close(exact->params()[i].key, actual.param_gradients[i], expected.param_gradients[i], 1e-4);
        expect_close(exact->params()[i].key, padded_probe.read_param(i), exact_probe.read_param(i));
      }
    }
  }
}

TEST(GraphLayers, RefuseMistakes) {
  const ScratchFolder folder;
  const std::string one =
      fmt::format(R"(layer {{ name: "g" type: "GraphData" top: "graph" graph_data_param {{ edges: "{}" )",
                  folder.write("e", "0 1 2"));
  const std::string x = random_blob("x", {3, 4});
  const auto conv = [](const std::string& bottoms, const std::string& options) {
    return fmt::format(
        R"(layer {{ name: "c" type: "RelGraphConv" {} top: "y" rel_graph_conv_param {{ num_output: 4 {} }} }})",
        bottoms, options);
  };
  const std::string both = "bottom: 'graph' bottom: 'x'";
  const std::pair<std::string, const char*> cases[] = {
      {one + "} }" + x + conv("bottom: 'x' bottom: 'graph'", ""), "first bottom must be a graph"},
      {one + "} }" + conv("", ""), "first bottom must be a graph"},
      {one + "} }" + random_blob("x", {4, 4}) + conv(both, ""), "each of the graph's 3 nodes"},
      {one + "} }" + x + conv(both, "num_bases: 2 num_blocks: 2"), "not both"},
      {one + "} }" + x + conv(both, "num_bases: 0"), "at least 1"},
      {one + "} }" + x + conv(both, "num_blocks: 3"), "must divide"},
      {one + "reverse_edges: true } }" + x + conv(both, "num_relations: 2"), "the graph has 4"},
      {one + "batch_size: 8 } }", "is for a set of graphs"},
      {one + "shuffle: true } }", "needs a source"},
      {one + "source: 'there' } }", "either edges or source"},
      {one + fmt::format("labels: '{}' }} }}", folder.write("l", "0 1")), "the graph, then the labels"},
      {write_set(folder, 3) + "batch_size: 2 } }" + conv("bottom: 'graph'", ""), "other nodes at every step"},
  };
  for (const auto& c : cases) {
    const std::string error = error_from([&] { net_from(c.first); });
    EXPECT_NE(error.find(c.second), std::string::npos) << c.second << " is not in: " << error;
  }
}

}  // namespace
}  // namespace cortado
