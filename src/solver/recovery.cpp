#include "solver/recovery.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "data/prefetcher.h"
#include "ir/builder.h"
#include "job/recipes.h"
#include "proto/caffe.pb.h"
#include "solver/health/divergence.h"

namespace cortado {
namespace {

// The weights count as ruined once the loss of an earlier, sound batch exceeds the Stepper's limit by this factor.
constexpr float kRuinedFactor = 10;

bool is_abandoned_read(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const ReadAbandoned&) {
    return true;
  } catch (const std::exception&) {
    return false;
  }
  return false;
}

Trace trace_loss_only(const Net& net, Builder& builder, const FeedSpecs& specs) {
  Trace trace = net.trace(builder, specs, {.side_effects = false});
  builder.output(kLossOutput, trace.loss);
  return trace;
}

}  // namespace

Recovery::Recovery(TrainingJob& training, Progress& progress, Stepper& stepper, Halt halt, int first_iteration)
    : training_(training),
      progress_(progress),
      stepper_(stepper),
      halt_(std::move(halt)),
      first_iteration_(first_iteration) {
  reporter_ = first_rank_where(ranks(), halt_.error && !is_abandoned_read(halt_.error));
  if (reporter_ >= 0) return;
  reporter_ = first_rank_where(ranks(), halt_.error != nullptr);
  asked_for_ = reporter_ >= 0;
}

void Recovery::save_last_sound_state(RestorePoint& point, int last_saved, const std::function<void()>& save) {
  if (progress_.iteration <= last_saved) return;
  const bool has_point = first_rank_where(ranks(), !point.exists()) < 0;
  bool is_at_fault = reporter_ < 0;  // whether the run stands at an iteration that diverges
  if (halt_.torn) {
    if (!has_point) return;
    point.go_to(progress_.iteration);
  }
  if (!has_finite_state(training_)) {
    if (!has_point) return;
    // An earlier update went bad. Whatever was noticed since is only a consequence.
    const int noticed = progress_.iteration;
    is_at_fault = point.go_to_last_finite();
    halt_ = {};
    asked_for_ = false;
    reporter_ = is_at_fault ? -1 : 0;
    if (!is_at_fault) halt_.error = std::make_exception_ptr(explain_unrepeated_divergence(noticed));
  }

  if (is_at_fault && progress_.iteration > last_saved) {
    if (!stepper_.last_good_mark()) return;  // fp16 has skipped every step
    batch_is_suspect_ = fits_earlier_batch();
    if (!batch_is_suspect_) {
      // The weights are finite and of no use, so a run that resumed from them would be stuck.
      const int good = stepper_.last_good_mark()->iteration;
      if (!has_point || good <= last_saved || good < point.iteration()) return;
      explain();
      point.go_to(good);
    }
  }
  if (progress_.iteration > last_saved) save();
}

// Tells a bad record from weights that have blown up, by the loss of the last batch that went well.
bool Recovery::fits_earlier_batch() {
  NetRunner& runner = *training_.train().runner;
  const NetRunner::Cursor present = runner.cursor();
  bool is_ruined = false;
  try {
    runner.seek(stepper_.last_good_mark()->cursors.front());
    const float loss = runner.start(runner.add_pass("loss", trace_loss_only)).output(kLossOutput)[0];
    const int batches = training_.solver().iter_size() * (ranks() != nullptr ? ranks()->size() : 1);
    is_ruined = !std::isfinite(loss) || loss > kRuinedFactor * stepper_.loss_limit() * static_cast<float>(batches);
  } catch (const UserError& error) {
    LOG(WARNING) << "The weights cannot be tried on an earlier batch: " << error.message();
  }
  runner.seek(present);
  return first_rank_where(ranks(), is_ruined) < 0;
}

// The run stands at the iteration that diverged. Each rank looks into its own batches.
void Recovery::explain() {
  NetRunner& runner = *training_.train().runner;
  const DivergedPass facts{.iteration = progress_.iteration,
                           .loss = halt_.loss,
                           .updated = progress_.iteration > first_iteration_,
                           .batch_is_suspect = batch_is_suspect_};
  const int with_bad_loss = first_rank_where(ranks(), !std::isfinite(halt_.loss));
  const bool looks = with_bad_loss < 0 || !std::isfinite(halt_.loss);
  const int passes = training_.solver().iter_size();
  std::optional<Divergence> found;
  if (looks && halt_.feed && (with_bad_loss >= 0 || passes == 1)) {
    found = find_divergence(runner, *halt_.feed, facts);
  } else if (looks) {
    const NetRunner::Cursor present = runner.cursor();
    try {
      for (int pass = 0; pass < passes && !found; ++pass) found = find_divergence(runner, runner.next_feed(), facts);
    } catch (const UserError& error) {
      LOG(WARNING) << "The batch cannot be read again to find the layer at fault: " << error.message();
    }
    runner.seek(present);
  }
  reporter_ = first_rank_where(ranks(), found.has_value());
  if (reporter_ < 0) reporter_ = std::max(with_bad_loss, 0);
  halt_.error = std::make_exception_ptr(found ? *found : explain_overflow(facts));
}

void Recovery::report() {
  if (reporter_ < 0) explain();
  if (ranks() != nullptr && ranks()->rank() != reporter_) wait_to_be_ended(*ranks());
  std::rethrow_exception(halt_.error);
}

}  // namespace cortado
