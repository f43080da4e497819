#include "solver/health/settings_warnings.h"

#include <glog/logging.h>

#include <algorithm>

#include "formats/prototxt/source_map.h"
#include "net/net.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

// A Softmax or Sigmoid before a loss that applies its own is often left over from a deploy file.
void warn_of_squashing_twice(const Net& net) {
  for (const NetLayer& loss : net.layers()) {
    const LayerTraits traits = loss.layer->traits();
    const bool squashes = traits.activation == LayerTraits::Activation::kSoftmax ||
                          traits.activation == LayerTraits::Activation::kSigmoid;
    if (traits.role != LayerTraits::Role::kLoss || !squashes || loss.bottoms.empty()) continue;
    const NetLayer& before = net.layers()[net.blobs()[loss.bottoms[0]].producer];
    if (before.layer->traits().activation != traits.activation) continue;
    LOG(WARNING) << fmt::format(
        "The loss '{}' applies a {} of its own, so after '{}' it can hardly fall. Give it that layer's bottom.",
        loss.name, before.type, before.name);
  }
}

}  // namespace

void warn_of_doubtful_settings(const caffe::SolverParameter& solver, const Net& train_net, int first_iteration) {
  const std::string& policy = solver.lr_policy();
  const bool multiplies = policy == "step" || policy == "multistep" || policy == "exp" || policy == "plateau";
  const auto& steps = solver.stepvalue();
  const auto& blobs = train_net.blobs();
  const bool has_loss = std::any_of(blobs.begin(), blobs.end(), [](const Blob& blob) { return blob.loss_weight != 0; });
  const auto& params = train_net.params();
  const bool learns =
      std::any_of(params.begin(), params.end(), [](const Parameter& param) { return param.lr_mult != 0; });

  const struct {
    bool holds;
    const char* field;
    const char* doubt;
  } warnings[] = {
      {!solver.has_base_lr(), "base_lr", "The solver has no base_lr, so the rate is 0 and nothing is learned."},
      {solver.base_lr() < 0, "base_lr", "base_lr is negative, so training raises the loss."},
      {!solver.has_max_iter(), "max_iter", "The solver has no max_iter, so it trains for 0 iterations."},
      {first_iteration > solver.max_iter(), "max_iter",
       "The snapshot is past max_iter, so nothing is trained. Raise max_iter, or start anew with --weights."},
      {solver.momentum() < 0 || solver.momentum() >= 1, "momentum",
       "momentum should be at least 0 and less than 1; 0.9 is usual."},
      {solver.weight_decay() < 0, "weight_decay", "weight_decay is negative, so it makes the weights grow."},
      {solver.delta() < 0, "delta", "delta is negative, so an update may divide by 0."},
      {solver.clip_gradients() == 0, "clip_gradients",
       "clip_gradients is 0, which erases every gradient. Remove the field to turn clipping off."},
      {multiplies && solver.gamma() == 0, "lr_policy",
       "This lr_policy multiplies the rate by gamma, which is 0 or missing, so learning ends at the first drop."},
      {(multiplies || policy == "inv") && solver.gamma() < 0, "gamma",
       "gamma is negative, so the rate may become negative or NaN."},
      {(policy == "poly" || policy == "inv") && !solver.has_power(), "lr_policy",
       "This lr_policy needs a power; without one the rate never falls."},
      {policy == "multistep" && steps.empty(), "lr_policy",
       "This lr_policy needs a stepvalue for each drop; without one the rate never falls."},
      {policy == "multistep" && !std::is_sorted(steps.begin(), steps.end()), "stepvalue",
       "The stepvalues are out of order, and each waits for those before it."},
      {policy != "plateau" && !solver.plateau_winsize().empty(), "plateau_winsize",
       "plateau_winsize acts only with the lr_policy \"plateau\"."},
      {solver.warmup_start_lr() != 0 && solver.warmup_iter() == 0, "warmup_start_lr",
       "The solver has a warmup_start_lr and no warmup_iter, so that rate is never used."},
      {solver.warmup_epochs() > 0 && solver.warmup_iter() >= solver.max_iter(), "warmup_epochs",
       "The warm-up lasts the whole run, so the rate never reaches base_lr."},
      {solver.rampup_lr() != 0 && solver.rampup_interval() == 0, "rampup_lr",
       "The solver has a rampup_lr and no rampup_interval, so that rate is never used."},
      {solver.test_interval() > 0 && solver.test_iter().empty(), "test_interval",
       "The solver has a test_interval and no test_iter, so nothing is tested."},
      {std::count(solver.test_iter().begin(), solver.test_iter().end(), 0) > 0, "test_iter",
       "A test_iter is 0, so that test runs no pass."},
      {!has_loss && solver.base_lr() != 0, "net",
       "The train net has no loss, so nothing is learned. Is it a deploy file, or is its loss layer for another "
       "phase?"},
      {has_loss && !learns && solver.base_lr() != 0, "net",
       "No layer of the train net has weights with an lr_mult other than 0, so nothing is learned."},
  };
  for (const auto& each : warnings) {
    if (!each.holds) continue;
    const Location place = where(solver, each.field);
    LOG(WARNING) << (place.file.empty() ? "" : place.file + ": ") << each.doubt;
  }
  warn_of_squashing_twice(train_net);
}

}  // namespace cortado
