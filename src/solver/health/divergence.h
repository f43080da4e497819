#pragma once

#include "cortado/error.h"
#include "job/net_runner.h"

// The errors that end a run whose numbers are no longer finite.
namespace cortado {

class Divergence : public UserError {
 public:
  explicit Divergence(UserError error) : UserError(std::move(error)) {}
};

// Replays the pass of `feed`, which went bad at `iteration`, to find the first layer at fault. The weights must be as
// that pass met them. `updated` says whether this process has changed the weights yet.
Divergence explain_divergence(NetRunner& runner, const Feed& feed, int iteration, float loss, bool updated);

// For a test that began at `start`, and whose pass number `batch` gave a loss that is not finite. Replays that pass.
UserError explain_bad_test_loss(NetRunner& runner, const NetRunner::Cursor& start, int batch);

// For a parameter that is found not finite before `iteration`, while no loss has shown it. Pass the last such one.
UserError explain_bad_weights(const Net& net, int param, int iteration);

}  // namespace cortado
