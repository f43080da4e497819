#pragma once

#include <string>

#include "formats/caffe_fwd.h"
#include "job/net_runner.h"

// One iteration, said in ops: forward, backward and the update.
//
// The host learns of a step's loss and checks a few steps late. So a step that goes bad sets a flag in the state, which
// holds the weights: from then on no step changes them, and they can be examined or saved as that step met them.
// Gradients are judged only where their norm is needed anyway. solver/restore_point.h undoes any other bad update.
namespace cortado {

class Ranks;

// Forward and backward, with the gradients added to those in the state. For all but the last of iter_size passes.
PassRecipe accumulating_pass(const caffe::SolverParameter& solver, const Ranks* ranks = nullptr);
// Forward, backward and the update. Both kinds of pass output the loss and the net's outputs (job/recipes.h).
// `solver` and `ranks` (solver/ranks/distributed_step.h) must outlive them.
PassRecipe updating_pass(const caffe::SolverParameter& solver, const Ranks* ranks = nullptr);
// Only the update, from the parameter diffs of a BlobStore. It leaves in them what it has subtracted. If one is not
// finite, it changes nothing and reports the weights as held.
PassRecipe diffs_updating_pass(const caffe::SolverParameter& solver);

// The solver's input to both kinds of pass.
struct StepNumbers {
  float rate = 0;
  float corrected_rate = 0;  // see UpdateRule
  float stamp = 0;           // see stamp_of
  float average_share = 0;   // see average_share_at

  Inputs as_inputs() const;  // they point into this
};

// Tells an iteration from its neighbours. It is exact as a float, and never 0.
float stamp_of(int iteration);

// The part of the averaged weights that an iteration's new weights take. It starts at 1 and falls to 1 - ema_decay, so
// that the first weights do not linger in a short run.
float average_share_at(const caffe::SolverParameter& solver, int iteration);

// What both kinds of pass say of themselves.
struct StepStatus {
  bool held = false;        // this pass or an earlier one diverged, or failed a check
  bool skipped = false;     // for an overflow in fp16
  float gradient_norm = 0;  // before clipping; 0 without it
};
StepStatus read_status(PendingPass& pass);
// Holds the weights as a bad pass would. With several ranks, the next updating pass tells the others.
void hold_weights(Engine& engine);
// Undoes the passes of `iteration`, whose update was not applied, and lets steps change the weights again.
void release_weights(const Net& net, Engine& engine, int iteration);

// State that exists only for the parameters that need it.
std::string history_key(const Parameter& param, int slot);
std::string last_change_key(const Parameter& param);  // with snapshot_diff

}  // namespace cortado
