#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "cortado/shape.h"

// An ONNX graph as plain data. Only onnx/model_writer.cpp knows the schema.
namespace cortado::onnx {

using Ints = std::vector<int64_t>;

// With the numbers of ONNX's TensorProto.DataType.
enum class Type : uint8_t { kFloat = 1, kInt64 = 7, kBool = 9 };

struct Graph;

struct Attribute {
  std::string name;
  std::variant<int64_t, float, std::string, Ints, std::shared_ptr<Graph>> value;
};
using Attributes = std::vector<Attribute>;

struct Node {
  std::string op, name;
  std::vector<std::string> inputs, outputs;
  Attributes attributes;
};

struct Constant {
  std::string name;
  Shape shape;
  std::variant<std::vector<float>, Ints, bool> values;
};

// An input or an output. An axis has a size, or the name of a free one.
struct Port {
  using Axes = std::vector<std::variant<int64_t, std::string>>;
  std::string name;
  Axes axes;
  Type type = Type::kFloat;
  std::string description;
};

struct Graph {
  std::string name;
  std::vector<Port> inputs, outputs;
  std::vector<Constant> constants;
  std::vector<Node> nodes;
};

struct ExportedModel {
  Graph graph;
  int opset = 0;
  std::map<std::string, std::string> metadata;
};

// Replaces the file atomically. It takes the model, to free the weights as they are written.
void write_model(const std::string& path, ExportedModel model);

}  // namespace cortado::onnx
