#pragma once

#include <map>
#include <string>
#include <vector>

#include "job/net_runner.h"

// The usual kinds of pass, for NetRunner::add_pass.
namespace cortado {

// The names of their outputs. A blob is an index into Net::blobs().
inline const std::string kLossOutput = "runner/loss";
std::string blob_output(int blob);

// Outputs the loss and the net's outputs.
void output_results(const Net& net, Builder& builder, const Trace& trace);

// Forward, for the loss and the net's outputs. This is what `test` runs.
PassRecipe scoring_pass();
// Forward, for these blobs only.
PassRecipe forward_pass(std::vector<int> blobs);
// As scoring_pass, then backward, with each parameter's gradient left in the state. This is what `time` runs.
PassRecipe gradient_pass();
std::string gradient_key(const Parameter& param);
// The new values of the running statistics that the pass has stored so far, by parameter.
std::map<size_t, Value> changed_statistics(const Net& net, Builder& builder, const Trace& trace);

}  // namespace cortado
