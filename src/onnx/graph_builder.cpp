#include "onnx/graph_builder.h"

#include <algorithm>
#include <numeric>

#include "cortado/error.h"

namespace cortado::onnx {

GraphBuilder::GraphBuilder(const std::string& name, int opset)
    : graph_{.name = name}, opset_(opset), names_(std::make_shared<std::set<std::string>>()) {}

std::unique_ptr<GraphBuilder> GraphBuilder::make_body() const {
  auto body = std::make_unique<GraphBuilder>(scope_ + "/step", opset_);
  body->names_ = names_;
  body->scope_ = body->graph_.name;
  return body;
}

std::string GraphBuilder::fresh_name(const std::string& suffix) {
  const std::string stem = scope_ + "/" + suffix;
  std::string name = stem;
  while (!names_->insert(name).second) name = fmt::format("{}_{}", stem, ++repeats_[stem]);
  return name;
}

Tensor GraphBuilder::input(Port port) {
  reserve(port.name);
  graph_.inputs.push_back(std::move(port));
  return {this, graph_.inputs.back().name};
}

Tensor GraphBuilder::input(Port port, const Shape& shape, decltype(Constant::values) fallback) {
  graph_.constants.push_back({port.name, shape, std::move(fallback)});
  port.description += (port.description.empty() ? "" : "; ") + std::string("by default as in the net's files");
  return input(std::move(port));
}

void GraphBuilder::output(const Tensor& tensor, Port port) {
  reserve(port.name);
  results_.push_back(tensor.name);
  graph_.outputs.push_back(std::move(port));
}

Tensor GraphBuilder::constant(const std::string& suffix, const Shape& shape, decltype(Constant::values) values) {
  graph_.constants.push_back({fresh_name(suffix), shape, std::move(values)});
  return {this, graph_.constants.back().name};
}

Tensor GraphBuilder::floats(std::vector<float> values, const Shape& shape, const std::string& suffix) {
  CORTADO_ASSERT(std::ssize(values) == shape.count());
  return constant(suffix, shape, std::move(values));
}

Tensor GraphBuilder::ints(const Ints& values, const Shape& shape) { return constant("integers", shape, values); }

Tensor GraphBuilder::boolean(bool value) { return constant("switch", {}, value); }

std::vector<Tensor> GraphBuilder::node(const std::string& op, const std::vector<Tensor>& inputs, Attributes attributes,
                                       int outputs) {
  Node node{.op = op, .attributes = std::move(attributes)};
  for (const Tensor& input : inputs) {
    CORTADO_ASSERT(!input || input.graph == this);
    node.inputs.push_back(input.name);
  }
  std::vector<Tensor> results;
  for (int i = 0; i < outputs; ++i) {
    node.outputs.push_back(fresh_name(op));
    results.push_back({this, node.outputs.back()});
  }
  node.name = node.outputs[0];
  graph_.nodes.push_back(std::move(node));
  return results;
}

void GraphBuilder::prune() {
  std::set<std::string> needed(results_.begin(), results_.end());
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  const auto is_dead = [&](const Node& node) {
    return std::none_of(node.outputs.begin(), node.outputs.end(), is_needed);
  };
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
    if (!is_dead(*node)) needed.insert(node->inputs.begin(), node->inputs.end());
  }
  std::erase_if(graph_.nodes, is_dead);
  std::erase_if(graph_.constants, [&](const Constant& constant) { return !is_needed(constant.name); });
}

// A node's result takes the name of its output. Anything else, and a result that is output twice, is copied.
void GraphBuilder::name_outputs() {
  std::set<std::string> computed;
  for (const Node& node : graph_.nodes) computed.insert(node.outputs.begin(), node.outputs.end());
  std::map<std::string, std::string> renamed;
  for (size_t i = 0; i < results_.size(); ++i) {
    const std::string& name = graph_.outputs[i].name;
    if (computed.contains(results_[i]) && renamed.emplace(results_[i], name).second) continue;
    graph_.nodes.push_back(
        {.op = "Identity", .name = fresh_name("Identity"), .inputs = {results_[i]}, .outputs = {name}});
  }
  for (Node& node : graph_.nodes) {
    for (std::vector<std::string>* names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) {
        if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
      }
    }
  }
}

Graph GraphBuilder::finish() {
  prune();
  name_outputs();
  return std::move(graph_);
}

Tensor op(const std::string& type, const std::vector<Tensor>& inputs, Attributes attributes) {
  return inputs.at(0).graph->node(type, inputs, std::move(attributes), 1)[0];
}

Tensor operator+(const Tensor& a, const Tensor& b) { return op("Add", {a, b}); }
Tensor operator-(const Tensor& a, const Tensor& b) { return op("Sub", {a, b}); }
Tensor operator*(const Tensor& a, const Tensor& b) { return op("Mul", {a, b}); }
Tensor operator/(const Tensor& a, const Tensor& b) { return op("Div", {a, b}); }
Tensor operator+(const Tensor& x, double offset) { return offset == 0 ? x : x + x.graph->number(offset); }
Tensor operator*(const Tensor& x, double factor) { return factor == 1 ? x : x * x.graph->number(factor); }

Tensor cast(const Tensor& x, Type type) { return op("Cast", {x}, {{"to", static_cast<int64_t>(type)}}); }

Tensor reduce(const std::string& type, const Tensor& x, const Ints& axes, bool keep_axes) {
  if (axes.empty()) return x;
  const Attribute keep{"keepdims", int64_t{keep_axes ? 1 : 0}};
  // The axes went from an attribute to an input in opset 13 for sums, and in 18 for the others.
  if (type == "ReduceSum" || x.graph->opset() >= 18) return op(type, {x, x.graph->ints(axes)}, {keep});
  return op(type, {x}, {{"axes", axes}, keep});
}

Tensor unsqueeze(const Tensor& x, const Ints& axes) {
  return axes.empty() ? x : op("Unsqueeze", {x, x.graph->ints(axes)});
}

Tensor transpose(const Tensor& x, const Ints& order) {
  return std::is_sorted(order.begin(), order.end()) ? x : op("Transpose", {x}, {{"perm", order}});
}

Tensor concat(const std::vector<Tensor>& pieces, int64_t axis) {
  return pieces.size() == 1 ? pieces[0] : op("Concat", pieces, {{"axis", axis}});
}

Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices) {
  return op("Gather", {x, indices}, {{"axis", axis}});
}

Tensor slice(const Tensor& x, int64_t axis, const Tensor& begin, const Tensor& end) {
  return op("Slice", {x, begin, end, x.graph->ints({axis})});
}

Tensor slice(const Tensor& x, int64_t axis, int64_t begin, int64_t end) {
  const Tensor first = x.graph->ints({begin});
  return slice(x, axis, first, x.graph->ints({end}));
}

Tensor filled(double value, const Tensor& shape) { return op("Expand", {shape.graph->number(value), shape}); }

Ints range(int64_t begin, int64_t end) {
  Ints numbers(std::max<int64_t>(end - begin, 0));
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

}  // namespace cortado::onnx
