#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cortado/error.h"
#include "importer/draft.h"
#include "importer/graph.h"

namespace cortado::importer {

// One node, as its operator's translator sees it. An attribute that the translator never asks for is refused.
class Call {
 public:
  Call(const Graph& graph, const Node& node, std::vector<const Term*> inputs, Draft& draft)
      : graph_(graph), node_(node), inputs_(std::move(inputs)), draft_(draft) {}

  const Graph& graph() const { return graph_; }
  const Node& node() const { return node_; }
  Draft& draft() const { return draft_; }
  Folder& folder() const { return draft_.folder(); }

  int count_inputs() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int i) const { return i < count_inputs() && inputs_[i] != nullptr; }
  const Term& input(int i) const;
  // These refuse an input that depends on the model's inputs. `role` is its name in ONNX's documentation.
  const Constant& constant(int i, const char* role) const;
  const Integers& integers_at(int i, const char* role) const;
  float number_at(int i, const char* role) const;
  // A constant that is a weight by its role.
  Constant weights(int i, const char* role) const;

  template <typename Kind>
  std::optional<Kind> find(const std::string& name) {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return std::nullopt;
    if (!std::holds_alternative<Kind>(found->second)) throw UserError("its attribute '{}' is of the wrong type", name);
    asked_.insert(name);
    return std::get<Kind>(found->second);
  }
  template <typename Kind>
  Kind required(const std::string& name) {
    if (auto value = find<Kind>(name)) return *std::move(value);
    throw UserError("it lacks the attribute '{}'", name);
  }
  int64_t integer(const std::string& name, int64_t fallback) { return find<int64_t>(name).value_or(fallback); }
  bool flag(const std::string& name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  float number(const std::string& name, float fallback) { return find<float>(name).value_or(fallback); }
  // The first of the choices is the default, and any other value is refused.
  std::string choice(const std::string& name, const std::vector<std::string>& choices);
  // A list that was an attribute in older opsets, and is input i in newer ones.
  std::optional<Integers> list(const char* name, int i);
  // Refuses any value but the default.
  void expect(const std::string& name, int64_t fallback);
  // For an attribute that cannot change the result, such as the precision to compute in.
  void pass_over(const std::string& name) { asked_.insert(name); }

  void set_output(Term result, int i = 0) { outputs_[i] = std::move(result); }
  std::map<int, Term> finish();

 private:
  const Graph& graph_;
  const Node& node_;
  std::vector<const Term*> inputs_;
  Draft& draft_;
  std::set<std::string> asked_;
  std::map<int, Term> outputs_;
};

struct Operator {
  static constexpr int kAnyNumber = INT32_MAX;
  std::string name;
  int most_inputs = 1;
  std::function<void(Call&)> translate;
};

// Each family of operators has a static one.
struct RegisterOperators {
  RegisterOperators(std::initializer_list<Operator> operators);
};
// Null if there is none.
const Operator* find_operator(const std::string& name);

}  // namespace cortado::importer
