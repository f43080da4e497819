#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/graphs/graph_edge.h"

// Graphs in text files, as docs/graphs.md describes them. All errors name a file and a line.
namespace cortado {

// The names that the numbers of relations and classes stand for. Each is empty where the files give numbers.
struct GraphNames {
  std::vector<std::string> relations, classes;
};

struct GraphFiles {
  std::string edges;   // one graph
  std::string source;  // or a set of them, in TUDataset's files
  std::string labels, features, subset;
  int64_t num_nodes = 0, num_relations = 0;  // 0 takes them from the files
  GraphNames trained;                        // whose numbers the files' names take, even if the files lack some
};

// A row of numbers for each node or each graph; none if `width` is 0.
struct NumberRows {
  int64_t width = 0;
  std::vector<float> values;
};

// One graph or many. Everything counts from 0, and the nodes of each graph follow each other.
struct GraphSet {
  std::vector<int32_t> graph_starts;  // each graph's first node, and then the number of nodes
  std::vector<int32_t> chosen;        // the graphs to use, in order
  int64_t relations = 0;
  std::vector<GraphEdge> edges;  // in the order of the file, without their shares
  NumberRows features, labels;
  bool labels_are_of_graphs = false;
  GraphNames names;

  int64_t nodes() const { return graph_starts.back(); }
  int64_t graphs() const { return std::ssize(graph_starts) - 1; }
};

GraphSet read_graphs(const GraphFiles& files);

}  // namespace cortado
