#pragma once

#include <map>
#include <set>
#include <string>

#include "job/net_runner.h"

namespace cortado {

// What an embedding program wants of one pass. Blobs are indices into Net::blobs().
struct PassRequest {
  // The forward pass once more, without side effects, and then every gradient. Those of parameters stay in the state.
  bool backward = false;
  std::set<int> read;  // the blobs to output; in a backward pass, their gradients
  std::map<int, Shape> written_blobs, written_gradients;

  bool operator==(const PassRequest& other) const = default;
};

// The outputs are named as in job/recipes.h, and the inputs by the two functions below.
PassRecipe requested_pass(PassRequest request);
std::string written_blob_input(int blob);
std::string written_gradient_input(int blob);
// Apart from the gradients that a solver sums over iter_size passes.
std::string requested_gradient_key(const Net& net, const Parameter& param);

}  // namespace cortado
