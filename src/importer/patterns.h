#pragma once

#include <map>
#include <optional>
#include <string>

#include "importer/draft.h"
#include "importer/graph.h"

namespace cortado::importer {

// What is known of a name of the graph.
struct Wire {
  Term term;
  const Node* source = nullptr;
};
using Wires = std::map<std::string, Wire>;

// If `name`, which is translated, ends a formula that one layer computes, adds that layer and returns its result. The
// layers of the formula's parts stay in the draft, and are left out of the net unless something else reads them.
std::optional<Term> recognise(Draft& draft, const Wires& wires, const std::string& name);

}  // namespace cortado::importer
