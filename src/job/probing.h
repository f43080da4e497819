#pragma once

#include <map>
#include <memory>
#include <vector>

#include "job/net_runner.h"

// A pass that brings a net's values to the host. It is for checks, not for speed.
namespace cortado {

// By index in the Net. A gradient that the pass does not have is left out.
struct ProbeResult {
  float loss = 0;
  std::map<int, std::vector<float>> blobs, blob_gradients, param_gradients;
  std::vector<Shape> blob_shapes;
};

// Outputs the loss, the parameters' gradients, and these entries of Net::blobs() and their gradients.
PassRecipe probing_pass(TraceOptions options, std::vector<int> blobs, std::vector<int> blob_gradients);
// `kind` was added with that recipe. Waits, and throws the UserError of a layer's check that fails.
ProbeResult probe(NetRunner& runner, int kind, const Feed& feed);

// In place of a Job, for a runner that borrows a backend: plans its passes, and fills its parameters.
std::unique_ptr<Engine> start_alone(NetRunner& runner, Backend& backend, int64_t budget_bytes = 0);

}  // namespace cortado
