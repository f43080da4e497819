#include "formats/graphs/graph_files.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <optional>

#include "cortado/shape.h"
#include "formats/graphs/graph_ids.h"
#include "formats/npy.h"

namespace cortado {
namespace {

constexpr int64_t kMostNodes = int64_t{1} << 28, kMostRelations = int64_t{1} << 20;
// Labels and the numbers of graphs pass through floats.
constexpr int64_t kExactInFloat = int64_t{1} << 24;
constexpr float kNoLabel = -1;

// Calls read() for each row of a table that must have one for each of `count` things.
template <typename Read>
void read_each_row(TextTable& table, int64_t count, const char* things, Read read, const char* hint_if_longer = "") {
  int64_t rows = 0;
  for (; table.next(); ++rows) {
    if (rows == count) {
      throw UserError(table.where(), "this is row {}, but there are only {} {}", rows + 1, count, things)
          .hint(hint_if_longer);
    }
    read();
  }
  if (rows < count)
    throw UserError(table.where(), "the table ends after {} rows, but there are {} {}", rows, count, things);
}

bool is_npy(const std::string& path) { return path.ends_with(".npy"); }

NumberRows read_npy_rows(const std::string& path, int64_t count, const char* things) {
  StoredBlob array = read_npy(path);
  if (array.shape.rank() == 0 || array.shape[0] != count || array.data.empty()) {
    throw UserError(Location{path}, "the array is {}, but needs a row for each of {} {}", array.shape.to_string(),
                    count, things);
  }
  const int64_t width = array.shape.count() / count;
  const auto bad =
      std::find_if(array.data.begin(), array.data.end(), [](float value) { return !std::isfinite(value); });
  if (bad != array.data.end()) {
    throw UserError(Location{path}, "row {} holds {}, which is not a finite number", (bad - array.data.begin()) / width,
                    *bad);
  }
  return {width, std::move(array.data)};
}

NumberRows read_number_rows(const std::string& path, int64_t count, const char* things,
                            const char* hint_if_longer = "") {
  if (is_npy(path)) return read_npy_rows(path, count, things);
  TextTable table(path, 0, "number number ...");
  NumberRows rows;
  const auto read = [&] {
    for (int column = 0; column < table.columns(); ++column) rows.values.push_back(table.number(column, "value"));
  };
  read_each_row(table, count, things, read, hint_if_longer);
  rows.width = table.columns();
  return rows;
}

// A column of whole numbers, each replaced by its place among the different ones.
struct Ranks {
  std::vector<int32_t> of_row;
  int64_t count = 0;
};

Ranks read_ranks(const std::string& path, int64_t count, const char* things) {
  TextTable table(path, 1, "label");
  std::vector<int64_t> labels;
  read_each_row(table, count, things, [&] { labels.push_back(table.whole_number(0, "label")); });
  std::vector<int64_t> different = labels;
  std::sort(different.begin(), different.end());
  different.erase(std::unique(different.begin(), different.end()), different.end());
  Ranks ranks{.count = std::ssize(different)};
  for (const int64_t label : labels) {
    ranks.of_row.push_back(
        static_cast<int32_t>(std::lower_bound(different.begin(), different.end(), label) - different.begin()));
  }
  return ranks;
}

void read_node_classes(const GraphFiles& files, const Numbering& nodes, GraphSet& set) {
  const std::string& path = files.labels;
  TextTable table(path, 2, "node class");
  if (!table.next()) throw UserError(Location{path}, "the file has no labels");
  table.rewind();
  const bool are_names = holds_names(table, {1}) || holds_any_of(table, 1, files.trained.classes);
  // The id -1, for no label, becomes the number 0.
  Numbering classes = are_names ? Numbering("class") : Numbering("class", -1, kExactInFloat);
  if (are_names) set.names.classes = classes.number_column(table, 1, files.trained.classes);
  set.labels = {1, std::vector<float>(nodes.count(), kNoLabel)};
  while (table.next()) {
    const int32_t node = nodes.read(table, 0);
    const auto label = static_cast<float>(classes.read(table, 1) - (classes.named() ? 0 : 1));
    float& known = set.labels.values[node];
    if (known != kNoLabel && known != label) {
      throw UserError(table.where(), "an earlier line gives node {} another class", nodes.spell(node));
    }
    known = label;
  }
}

// Each row starts with the name of its node.
NumberRows read_named_features(TextTable& table, const Numbering& nodes) {
  std::vector<bool> is_given(nodes.count());
  std::vector<std::pair<int32_t, std::vector<float>>> rows;
  while (table.next()) {
    if (table.columns() < 2) throw UserError(table.where(), "a node's name must be followed by its features");
    auto& [node, values] = rows.emplace_back(nodes.read(table, 0), std::vector<float>());
    if (is_given[node])
      throw UserError(table.where(), "an earlier line gives the features of node {}", nodes.spell(node));
    is_given[node] = true;
    for (int column = 1; column < table.columns(); ++column) values.push_back(table.number(column, "value"));
  }
  if (const auto lacking = std::find(is_given.begin(), is_given.end(), false); lacking != is_given.end()) {
    throw UserError(table.where(), "the table ends after {} rows, with none for node {}", rows.size(),
                    nodes.spell(lacking - is_given.begin()))
        .hint("where nodes have names, each row starts with that of its node");
  }
  std::sort(rows.begin(), rows.end());
  NumberRows features{.width = table.columns() - 1};
  for (const auto& row : rows) features.values.insert(features.values.end(), row.second.begin(), row.second.end());
  return features;
}

// One graph from its list of edges.
class EdgeListReader {
 public:
  explicit EdgeListReader(const GraphFiles& files) : files_(files), edges_(files.edges, 3, kEdgeForm) {}

  GraphSet read() && {
    if (!edges_.next()) throw UserError(Location{files_.edges}, "the file has no edges");
    edges_.rewind();
    Numbering nodes = number_nodes();
    const Numbering relations = number_relations();
    int64_t node_count = nodes.named() ? nodes.count() : files_.num_nodes;
    set_.relations = std::max(files_.num_relations, std::ssize(set_.names.relations));
    while (edges_.next()) {
      GraphEdge& edge = set_.edges.emplace_back();
      edge.source = nodes.read(edges_, 0);
      edge.relation = relations.read(edges_, 1);
      edge.target = nodes.read(edges_, 2);
      node_count = std::max<int64_t>(node_count, std::max(edge.source, edge.target) + 1);
      set_.relations = std::max<int64_t>(set_.relations, edge.relation + 1);
    }
    set_.graph_starts = {0, static_cast<int32_t>(node_count)};
    set_.chosen = {0};

    constexpr const char* kIsolated = "if the last nodes have no edges, state num_nodes";
    if (!nodes.named()) nodes = Numbering("node", 0, node_count, files_.num_nodes > 0 ? "" : kIsolated);
    if (!files_.labels.empty()) read_node_classes(files_, nodes, set_);
    if (!files_.features.empty()) {
      set_.features = named_features_ ? read_named_features(*named_features_, nodes)
                                      : read_number_rows(files_.features, node_count, "nodes", kIsolated);
    }
    return std::move(set_);
  }

 private:
  Numbering number_nodes() {
    if (!holds_names(edges_, {0, 2})) {
      if (files_.num_nodes > 0) return {"node", 0, files_.num_nodes, "num_nodes sets the range"};
      // An id far beyond what the file could use is more likely a slip than a graph.
      return {"node", 0, std::clamp(edges_.bytes(), kExactInFloat, kMostNodes),
              "every smaller id is a node too; if that is meant, state num_nodes"};
    }
    if (is_npy(files_.features)) {
      throw UserError(Location{files_.features}, "the rows of an array have no names, but the graph's nodes do")
          .hint("write a text table whose rows start with the names, or give the nodes ids");
    }
    Numbering nodes("node");
    nodes.collect_names(edges_, {0, 2});
    if (!files_.features.empty())
      nodes.collect_names(named_features_.emplace(files_.features, 0, "node number number ..."), {0});
    nodes.sort_names();
    if (files_.num_nodes > 0 && files_.num_nodes != nodes.count()) {
      throw UserError(Location{files_.edges}, "num_nodes is {}, but {} nodes are named", files_.num_nodes,
                      nodes.count());
    }
    return nodes;
  }

  Numbering number_relations() {
    const int64_t stated = files_.num_relations;
    if (!holds_names(edges_, {1})) {
      return {"relation", 0, stated > 0 ? stated : kMostRelations, stated > 0 ? "num_relations sets the range" : ""};
    }
    Numbering relations("relation");
    set_.names.relations = relations.number_column(edges_, 1, files_.trained.relations);
    if (stated > 0 && stated < relations.count()) {
      throw UserError(Location{files_.edges}, "num_relations is {}, but {} relations are named", stated,
                      relations.count());
    }
    return relations;
  }

  const GraphFiles& files_;
  TextTable edges_;
  std::optional<TextTable> named_features_;
  GraphSet set_;
};

// A set of graphs in TUDataset's files, where nodes and graphs count from 1.
class SetReader {
 public:
  explicit SetReader(const GraphFiles& files) : files_(files), prefix_(find_prefix(files.source)) {}

  GraphSet read() && {
    read_graph_of_each_node();
    const Numbering nodes("node", 1, set_.nodes(),
                          fmt::format("'{}' has a line for each node", path("graph_indicator")));
    read_edges(nodes);
    read_relations();
    read_features();
    if (files_.labels.empty()) {
      read_graph_labels();
    } else {
      read_node_classes(files_, nodes, set_);
    }
    choose_graphs();
    return std::move(set_);
  }

 private:
  // What the names of the set's files start with.
  static std::string find_prefix(const std::string& source) {
    namespace fs = std::filesystem;
    const std::string ending = "_A.txt";
    std::error_code problem;
    if (fs::exists(source + ending, problem)) return source;
    std::vector<std::string> found;
    for (const fs::directory_entry& entry : fs::directory_iterator(source, problem)) {
      const std::string name = entry.path().string();
      if (name.ends_with(ending)) found.push_back(name.substr(0, name.size() - ending.size()));
    }
    if (found.size() == 1) return found[0];
    if (found.empty()) {
      throw UserError("there is no set of graphs at '{}'", source)
          .hint("the source is a folder with NAME_A.txt and NAME_graph_indicator.txt; for one graph, use `edges`");
    }
    throw UserError("'{}' holds {} sets of graphs", source, found.size())
        .hint(fmt::format("name one, as in '{}'", *std::min_element(found.begin(), found.end())));
  }

  std::string path(const char* part) const { return fmt::format("{}_{}.txt", prefix_, part); }
  bool has(const char* part) const {
    std::error_code problem;
    return std::filesystem::exists(path(part), problem);
  }

  void read_graph_of_each_node() {
    TextTable table(path("graph_indicator"), 1, "graph");
    while (table.next()) {
      const int64_t graph = table.whole_number(0, "graph"), latest = std::ssize(set_.graph_starts);
      if (graph == latest + 1 && graph <= kExactInFloat) {
        set_.graph_starts.push_back(static_cast<int32_t>(graph_of_node_.size()));
      } else if (graph != latest || latest == 0) {
        throw UserError(table.where(), "graph {} is out of order", graph)
            .hint("graphs count from 1 without gaps, and the nodes of each follow each other");
      }
      graph_of_node_.push_back(static_cast<int32_t>(graph));
    }
    if (graph_of_node_.empty()) throw UserError(table.where(), "the file has no nodes");
    set_.graph_starts.push_back(static_cast<int32_t>(graph_of_node_.size()));
  }

  void read_edges(const Numbering& nodes) {
    TextTable table(path("A"), 2, "source target");
    while (table.next()) {
      const GraphEdge edge{.source = nodes.read(table, 0), .target = nodes.read(table, 1)};
      if (graph_of_node_[edge.source] != graph_of_node_[edge.target]) {
        throw UserError(table.where(), "the edge leads from graph {} to graph {}", graph_of_node_[edge.source],
                        graph_of_node_[edge.target]);
      }
      set_.edges.push_back(edge);
    }
  }

  void read_relations() {
    set_.relations = std::max<int64_t>(files_.num_relations, 1);
    if (!has("edge_labels")) return;
    const Ranks ranks = read_ranks(path("edge_labels"), std::ssize(set_.edges), "edges");
    if (files_.num_relations > 0 && files_.num_relations < ranks.count) {
      throw UserError(Location{path("edge_labels")}, "num_relations is {}, but there are {} different labels",
                      files_.num_relations, ranks.count);
    }
    set_.relations = std::max(set_.relations, ranks.count);
    for (size_t i = 0; i < set_.edges.size(); ++i) set_.edges[i].relation = ranks.of_row[i];
  }

  // The attributes and then the label as one-hot, or else a single 1.
  void read_features() {
    const int64_t nodes = set_.nodes();
    if (!files_.features.empty()) {
      set_.features = read_number_rows(files_.features, nodes, "nodes");
      return;
    }
    const NumberRows attributes =
        has("node_attributes") ? read_number_rows(path("node_attributes"), nodes, "nodes") : NumberRows();
    Ranks kinds;
    if (has("node_labels")) {
      kinds = read_ranks(path("node_labels"), nodes, "nodes");
    } else if (attributes.width == 0) {
      kinds = {std::vector<int32_t>(nodes), 1};
    }
    const int64_t width = attributes.width + kinds.count;
    if (nodes * width > Shape::kMaxCount) {
      throw UserError(Location{path("node_labels")}, "{} different labels are too many for one-hot features",
                      kinds.count)
          .hint("give a table of `features` instead");
    }
    set_.features = {width, std::vector<float>(nodes * width)};
    for (int64_t node = 0; node < nodes; ++node) {
      const auto row = set_.features.values.begin() + node * width;
      std::copy_n(attributes.values.begin() + node * attributes.width, attributes.width, row);
      if (kinds.count > 0) row[attributes.width + kinds.of_row[node]] = 1;
    }
  }

  void read_graph_labels() {
    set_.labels_are_of_graphs = true;
    if (has("graph_labels")) {
      const Ranks classes = read_ranks(path("graph_labels"), set_.graphs(), "graphs");
      set_.labels = {1, {classes.of_row.begin(), classes.of_row.end()}};
    } else if (has("graph_attributes")) {
      set_.labels = read_number_rows(path("graph_attributes"), set_.graphs(), "graphs");
    }
  }

  void choose_graphs() {
    if (files_.subset.empty()) {
      set_.chosen.resize(set_.graphs());
      std::iota(set_.chosen.begin(), set_.chosen.end(), 0);
      return;
    }
    TextTable table(files_.subset, 1, "graph");
    const Numbering graphs("graph", 1, set_.graphs());
    while (table.next()) set_.chosen.push_back(graphs.read(table, 0));
    if (set_.chosen.empty()) throw UserError(table.where(), "the file lists no graphs");
  }

  const GraphFiles& files_;
  std::string prefix_;
  std::vector<int32_t> graph_of_node_;
  GraphSet set_;
};

}  // namespace

GraphSet read_graphs(const GraphFiles& files) {
  if (files.num_nodes > kMostNodes)
    throw UserError("num_nodes is {}, and may be at most {}", files.num_nodes, kMostNodes);
  if (files.num_relations > kMostRelations) {
    throw UserError("num_relations is {}, and may be at most {}", files.num_relations, kMostRelations);
  }
  return files.source.empty() ? EdgeListReader(files).read() : SetReader(files).read();
}

}  // namespace cortado
