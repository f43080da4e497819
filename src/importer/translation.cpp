#include "importer/translation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "importer/call.h"
#include "importer/patterns.h"

namespace cortado::importer {
namespace {

// Folding may make this many elements, and this many more for each that the file holds.
constexpr int64_t kBaseBudget = int64_t{1} << 27, kBudgetPerElement = 8;

class Translator {
 public:
  Translator(const Graph& graph, const TranslationRequest& request)
      : graph_(graph), draft_(request.batch, kBaseBudget + kBudgetPerElement * graph.stored_elements) {
    for (const auto& [name, constant] : graph.initializers) wires_[name] = {constant};
    for (const Node& node : graph.nodes) {
      for (const std::string& name : node.inputs) readers_[name] += node.op == "Shape" ? 0 : 1;
    }
    for (const std::string& name : graph.outputs) readers_[name] += 1;
    add_inputs(request);
  }

  Translation run() {
    for (const Node& node : graph_.nodes) guarded([&] { return node.describe(); }, [&] { translate_node(node); });
    draft_.enter_node("");
    std::vector<int> outputs;
    for (const std::string& name : graph_.outputs) {
      guarded([&] { return fmt::format("output '{}'", name); }, [&] { outputs.push_back(output_blob(name)); });
    }
    return needed_steps(outputs);
  }

 private:
  template <typename Describe, typename Work>
  static void guarded(const Describe& describe, const Work& work) {
    try {
      work();
    } catch (const UserError& error) {
      throw error.within(describe());
    } catch (SamplesMeet& meeting) {
      meeting.where = describe();
      throw;
    }
  }

  void add_inputs(const TranslationRequest& request) {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const GraphInput& input = graph_.inputs[i];
      guarded([&] { return fmt::format("input '{}'", input.name); },
              [&] {
                const Shape shape = checked_shape(request.inputs[i].to_vector());
                Term like;
                like.type = input.type;
                if (draft_.by_sample()) {
                  if (shape.rank() == 0 || shape[0] != request.inputs[0][0]) throw SamplesMeet();
                  if (shape[0] == 0) throw UserError("it is empty");
                  if (shape[0] > 1) like.batch = {.axis = 0, .size = shape[0]};
                }
                const Shape sample = draft_.by_sample() ? shape.with(0, 1) : shape;
                wires_[input.name] = {result_of(draft_.add("Input", {}, sample), sample, like)};
              });
    }
    for (size_t i = 0; i < request.checks_size.size(); ++i) {
      if (request.checks_size[i]) wires_[graph_.inputs[i].name].term.blob = draft_.add_size_check(static_cast<int>(i));
    }
  }

  void translate_node(const Node& node) {
    const Operator& entry = *find_operator(node.op);
    std::vector<const Term*> inputs;
    for (const std::string& name : node.inputs) {
      if (!name.empty() && std::ssize(inputs) >= entry.most_inputs) {
        throw UserError("Cortado cannot import its input {}, '{}'", inputs.size(), name);
      }
      inputs.push_back(name.empty() ? nullptr : &wires_.at(name).term);
    }
    draft_.enter_node(node.name);
    Call call(graph_, node, std::move(inputs), draft_);
    entry.translate(call);
    const std::map<int, Term> results = call.finish();
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const std::string& name = node.outputs[i];
      if (name.empty() || !readers_.contains(name)) continue;
      if (!results.contains(i)) throw UserError("Cortado cannot import its output {}, '{}'", i, name);
      Term& term = (wires_[name] = {results.at(i), &node}).term;
      checked_shape(term.shape().to_vector());
      if (auto better = recognise(draft_, wires_, name)) term = std::move(*better);
      if (readers_[name] != 1) term.opening.reset();
    }
  }

  int output_blob(const std::string& name) {
    const Wire& wire = wires_.at(name);
    const Term& y = wire.term;
    if (y.constant) throw UserError("it does not depend on the values of any input");
    if (wire.source == nullptr) throw UserError("it is an input as well");
    if (draft_.by_sample()) {
      const bool has_batch = wires_.at(graph_.inputs[0].name).term.batch.axis == 0;
      if (y.rank() == 0 || (has_batch && (y.batch.axis != 0 || y.batch.inner != y.sample[0]))) throw SamplesMeet();
    }
    return draft_.lay_out(y, y.sample);
  }

  Translation needed_steps(std::vector<int> outputs) {
    const auto inputs = static_cast<int>(graph_.inputs.size());
    std::vector<int> reads(draft_.steps().size());
    for (const int output : outputs) ++reads[output];
    for (auto step = draft_.steps().rbegin(); step != draft_.steps().rend(); ++step) {
      for (const int bottom : step->bottoms) reads[bottom] += reads[step->id] > 0 ? 1 : 0;
    }
    // The outputs of a net are the blobs that no layer reads.
    for (int& output : outputs) {
      if (reads[output] == 1 && output >= inputs) continue;
      output = draft_.add("Split", {output}, draft_.step(output).top).id;
      reads.push_back(1);
    }

    Translation translation;
    std::vector<int> numbers(reads.size());
    for (const Step& step : draft_.steps()) {
      if (reads[step.id] == 0 && step.id >= inputs) continue;
      Step& kept = translation.steps.emplace_back(step);
      kept.id = numbers[step.id] = static_cast<int>(translation.steps.size()) - 1;
      for (int& bottom : kept.bottoms) bottom = numbers[bottom];
    }
    for (const int output : outputs) translation.outputs.push_back(numbers[output]);
    return translation;
  }

  const Graph& graph_;
  Draft draft_;
  Wires wires_;
  std::map<std::string, int> readers_;  // of the values; a name that only gives its shape has 0
};

bool are_same_step(const Step& a, const Step& b) {
  const auto are_same_blob = [](const StepBlob& x, const StepBlob& y) { return have_same_values(x.values, y.values); };
  return a.bottoms == b.bottoms && a.layer.SerializePartialAsString() == b.layer.SerializePartialAsString() &&
         std::ranges::equal(a.blobs, b.blobs, are_same_blob);
}

}  // namespace

void check_operators(const Graph& graph) {
  const Node* first = nullptr;
  std::set<std::string> others;
  for (const Node& node : graph.nodes) {
    if (find_operator(node.op) != nullptr) continue;
    if (first == nullptr) first = &node;
    constexpr size_t kMostNamed = 20;
    if (node.op != first->op && others.size() < kMostNamed) others.insert(node.op);
  }
  if (first != nullptr) {
    throw UserError("{}: Cortado cannot import the operator {}", first->describe(), first->op)
        .hint(others.empty() ? "" : fmt::format("nor can it import the model's {}", fmt::join(others, ", ")));
  }
  if (graph.opset < 1) throw UserError("the model names no opset for ONNX's own operators");
}

Translation translate(const Graph& graph, const TranslationRequest& request) {
  return Translator(graph, request).run();
}

bool are_same_net(const Translation& a, const Translation& b) {
  return a.outputs == b.outputs && std::ranges::equal(a.steps, b.steps, are_same_step);
}

}  // namespace cortado::importer
