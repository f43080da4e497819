#pragma once

#include <string>

#include "formats/caffe_fwd.h"
#include "job/net_runner.h"

// One iteration, said in ops: forward, backward and the update.
//
// The host learns of a step's loss and checks a few steps late. So a step that goes bad sets a flag in the state, and
// from then on no step changes the weights: they can be examined or saved as that step met them.
namespace cortado {

class Ranks;

// Forward and backward, with the gradients added to those in the state. For all but the last of iter_size passes.
PassRecipe accumulating_pass(const caffe::SolverParameter& solver, const Ranks* ranks = nullptr);
// Forward, backward and the update. Both kinds of pass output the loss and the net's outputs (job/recipes.h).
// `solver` and `ranks` (solver/ranks/distributed_step.h) must outlive them.
PassRecipe updating_pass(const caffe::SolverParameter& solver, const Ranks* ranks = nullptr);

// The updating pass's own input.
struct StepNumbers {
  float rate = 0;
  float corrected_rate = 0;  // see UpdateRule

  Inputs as_inputs() const;  // they point into this
};

// What both kinds of pass say of themselves.
struct StepStatus {
  bool held = false;        // this pass or an earlier one diverged, or failed a check
  bool skipped = false;     // for an overflow in fp16
  float gradient_norm = 0;  // before clipping; 0 without it
};
StepStatus read_status(PendingPass& pass);
// Lets steps change the weights again, from the start of an iteration.
void release_weights(const Net& net, Engine& engine);

// State that exists only for the parameters that need it.
std::string history_key(const Parameter& param, int slot);
std::string last_change_key(const Parameter& param);  // with snapshot_diff

}  // namespace cortado
