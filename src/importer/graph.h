#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "importer/constant.h"

namespace cortado::importer {

// A monostate stands for the kinds that no operator here takes, such as a graph.
using Attribute = std::variant<std::monostate, int64_t, float, std::string, Integers, std::vector<float>, Constant>;

struct Node {
  std::string name;
  std::string op;                            // with its domain, unless that is ONNX's own
  std::vector<std::string> inputs, outputs;  // an empty name is one that is left out
  std::map<std::string, Attribute> attributes;

  // "node 'conv1' (Conv)"
  std::string describe() const;
};

struct GraphInput {
  static constexpr int64_t kOpen = -1;
  std::string name;
  ElementType type = ElementType::kFloat;
  bool has_shape = false;
  Integers dims;
  std::vector<std::string> symbols;  // the names of the open sizes, where they have any
};

// What the outputs of an ONNX model need. Each name has one source, and each node follows those that it reads.
struct Graph {
  int64_t opset = 0;
  std::vector<GraphInput> inputs;
  std::map<std::string, Constant> initializers;
  std::vector<Node> nodes;
  std::vector<std::string> outputs;
  std::map<std::string, std::string> metadata;
  int64_t stored_elements = 0;  // of all its constants
  bool has_narrow_floats = false;
};

// Throws a UserError with no place. External data must lie in `folder`.
Graph parse_graph(std::string_view bytes, const std::string& folder);

}  // namespace cortado::importer
