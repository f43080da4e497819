#include "importer/call.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace cortado::importer {
namespace {

std::map<std::string, Operator>& registry() {
  static std::map<std::string, Operator> operators;
  return operators;
}

}  // namespace

RegisterOperators::RegisterOperators(std::initializer_list<Operator> operators) {
  for (const Operator& entry : operators) CORTADO_ASSERT(registry().emplace(entry.name, entry).second);
}

const Operator* find_operator(const std::string& name) {
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : &found->second;
}

const Term& Call::input(int i) const {
  if (!has_input(i)) throw UserError("it lacks input {}", i);
  return *inputs_[i];
}

const Constant& Call::constant(int i, const char* role) const {
  if (input(i).constant) return *input(i).constant;
  throw UserError("Cortado needs a constant as its input {}, but '{}' depends on the model's inputs", role,
                  node_.inputs[i]);
}

const Integers& Call::integers_at(int i, const char* role) const {
  const Constant& values = constant(i, role);
  if (!values.integers) throw UserError("its input {} must hold whole numbers", role);
  folder().spend(values.shape.count());
  return *values.integers;
}

float Call::number_at(int i, const char* role) const {
  const Constant& values = constant(i, role);
  if (values.shape.count() != 1) throw UserError("its input {} must be one number", role);
  return static_cast<float>(values.at(0));
}

Constant Call::weights(int i, const char* role) const {
  Constant values = constant(i, role);
  values.learns = true;
  return values;
}

std::string Call::choice(const std::string& name, const std::vector<std::string>& choices) {
  std::string value = find<std::string>(name).value_or(choices[0]);
  if (std::ranges::count(choices, value) > 0) return value;
  throw UserError("its attribute '{}' is '{}', and Cortado imports only {}", name, value, fmt::join(choices, ", "));
}

std::optional<Integers> Call::list(const char* name, int i) {
  return has_input(i) ? std::optional(integers_at(i, name)) : find<Integers>(name);
}

void Call::expect(const std::string& name, int64_t fallback) {
  const int64_t value = integer(name, fallback);
  if (value != fallback)
    throw UserError("its attribute '{}' is {}, and Cortado imports only {}", name, value, fallback);
}

std::map<int, Term> Call::finish() {
  for (const auto& entry : node_.attributes) {
    if (!asked_.contains(entry.first)) throw UserError("Cortado cannot import its attribute '{}'", entry.first);
  }
  return std::move(outputs_);
}

}  // namespace cortado::importer
