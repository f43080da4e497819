#pragma once

#include <string>
#include <vector>

#include "importer/draft.h"
#include "importer/graph.h"

namespace cortado::importer {

struct TranslationRequest {
  Draft::Batch batch = Draft::Batch::kBySample;
  std::vector<Shape> inputs;
  std::vector<bool> checks_size;  // of each input, or empty
};

// The steps that the outputs need. The first are the inputs, in the graph's order.
struct Translation {
  std::vector<Step> steps;
  std::vector<int> outputs;  // steps that no other reads
};

// Refuses a graph with an operator that has no translator, and names all that it has.
void check_operators(const Graph& graph);

// Throws SamplesMeet, or a UserError with no place.
Translation translate(const Graph& graph, const TranslationRequest& request);

// Whether the layers and the weights are the same, whatever the sizes of the inputs.
bool are_same_net(const Translation& a, const Translation& b);

}  // namespace cortado::importer
