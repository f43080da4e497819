#pragma once

#include <optional>
#include <utility>

#include "cortado/error.h"
#include "job/net_runner.h"

// The errors that end a run whose numbers are no longer finite.
namespace cortado {

class Divergence : public UserError {
 public:
  explicit Divergence(UserError error) : UserError(std::move(error)) {}
};

struct DivergedPass {
  int iteration = 0;
  float loss = 0;
  bool updated = false;           // this process has changed the weights before
  bool batch_is_suspect = false;  // the same weights do well on another batch
};

// Runs the pass of `feed` again to find the first layer at fault. The weights must be as that pass met them. Nothing if
// every value of the pass is finite.
std::optional<Divergence> find_divergence(NetRunner& runner, const Feed& feed, const DivergedPass& pass);
// For a pass in which none is found.
Divergence explain_overflow(const DivergedPass& pass);
// For weights that were found not finite before `iteration`, in a run that could not be replayed that far.
Divergence explain_unrepeated_divergence(int iteration);

// For a test that began at `start`, and whose pass number `batch` gave a loss that is not finite. Replays that pass.
UserError explain_bad_test_loss(NetRunner& runner, const NetRunner::Cursor& start, int batch);

// For a parameter that is found not finite before `iteration`, while no loss has shown it. Pass the last such one.
UserError explain_bad_weights(const Net& net, int param, int iteration);

}  // namespace cortado
