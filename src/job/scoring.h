#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "job/epoch.h"
#include "job/net_runner.h"

namespace cortado {

// The loss and the elements of each of Net::outputs(), of one pass or as means over several.
struct Scores {
  float loss = 0;
  std::vector<std::vector<float>> outputs;
};

// Of a pass whose recipe called output_results.
Scores read_scores(const Net& net, PendingPass& pass);

// `last_share` is the last pass's part of a whole batch.
Scores mean_of(const std::vector<Scores>& passes, double last_share = 1);

struct ScoringOptions {
  int passes = 1;
  // If the passes are those of this epoch, the last one is cut to the records that are left, and weighs less.
  std::optional<Epoch> epoch;
  int inspect = -1;  // a kind of pass for debug_info
  // Sees each finished pass, in order.
  std::function<void(int number, PendingPass& pass)> on_pass;
  // Asked before each pass.
  std::function<bool()> interrupted;
};

// Runs passes of `kind`, several in flight, and returns their means; nothing if it was interrupted.
std::optional<Scores> score(NetRunner& runner, int kind, const ScoringOptions& options);

// "loss = 0.31 (* 1 = 0.31 loss)".
std::string describe_value(const std::string& name, float value, float loss_weight);
// Such a line for each element of each output.
std::vector<std::string> describe_outputs(const Net& net, const Scores& scores);

}  // namespace cortado
