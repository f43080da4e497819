#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "onnx/graph.h"

namespace cortado::onnx {

class GraphBuilder;

// A value of a graph under construction.
struct Tensor {
  GraphBuilder* graph = nullptr;
  std::string name;

  explicit operator bool() const { return graph != nullptr; }
};

// Names what it makes after the current scope, which is a layer's name, and leaves out what no output needs.
class GraphBuilder {
 public:
  GraphBuilder(const std::string& name, int opset);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  // For the body of a loop, which reads nothing of this graph.
  std::unique_ptr<GraphBuilder> make_body() const;

  int opset() const { return opset_; }
  void set_scope(std::string scope) { scope_ = std::move(scope); }
  // Keeps a name for a later output.
  void reserve(const std::string& name) { names_->insert(name); }
  // "scope/suffix", with a number after it if that is taken.
  std::string fresh_name(const std::string& suffix);

  Tensor input(Port port);
  // One that need not be given.
  Tensor input(Port port, const Shape& shape, decltype(Constant::values) fallback);
  void output(const Tensor& tensor, Port port);

  Tensor floats(std::vector<float> values, const Shape& shape, const std::string& suffix = "constant");
  Tensor number(double value) { return floats({static_cast<float>(value)}, {}); }
  Tensor ints(const Ints& values) { return ints(values, {std::ssize(values)}); }
  Tensor ints(const Ints& values, const Shape& shape);
  Tensor boolean(bool value);

  // A null input stands for an optional one that is left out.
  std::vector<Tensor> node(const std::string& op, const std::vector<Tensor>& inputs, Attributes attributes,
                           int outputs);

  Graph finish();

 private:
  Tensor constant(const std::string& suffix, const Shape& shape, decltype(Constant::values) values);
  void prune();
  void name_outputs();

  Graph graph_;
  int opset_;
  std::string scope_;
  std::shared_ptr<std::set<std::string>> names_;  // shared with the bodies
  std::map<std::string, int> repeats_;
  std::vector<std::string> results_;  // like graph_.outputs
};

// A node with one output, in the graph of its first input.
Tensor op(const std::string& type, const std::vector<Tensor>& inputs, Attributes attributes = {});

Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
// These leave out an operation that would change nothing.
Tensor operator+(const Tensor& x, double offset);
Tensor operator*(const Tensor& x, double factor);

Tensor cast(const Tensor& x, Type type);
// `type` is ReduceSum, ReduceMean and so on.
Tensor reduce(const std::string& type, const Tensor& x, const Ints& axes, bool keep_axes = true);
Tensor unsqueeze(const Tensor& x, const Ints& axes);
Tensor transpose(const Tensor& x, const Ints& order);
Tensor concat(const std::vector<Tensor>& pieces, int64_t axis);
Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices);
// The bounds are tensors of one integer.
Tensor slice(const Tensor& x, int64_t axis, const Tensor& begin, const Tensor& end);
Tensor slice(const Tensor& x, int64_t axis, int64_t begin, int64_t end);
// `shape` is a tensor of integers.
Tensor filled(double value, const Tensor& shape);

// begin, begin + 1, ... end - 1.
Ints range(int64_t begin, int64_t end);

}  // namespace cortado::onnx
