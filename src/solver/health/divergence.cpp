#include "solver/health/divergence.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "job/inspection.h"
#include "solver/loss_scale.h"

namespace cortado {
namespace {

constexpr const char* kUsualCure =
    "earlier snapshots are untouched; try a lower base_lr ('cortado find_lr' suggests one), warmup_iter or "
    "clip_gradients";

constexpr const char* kRecordCure =
    "the same weights do well on the batch before, so look for an odd record in this one, such as a blank image";
constexpr const char* kOverflow = "no single value of this pass is at fault, but a sum or product of them overflows";

struct Cause {
  Location where;
  std::string what;
  std::optional<std::string> hint;  // if the cause has a cure of its own
};

std::string describe(const NetLayer& layer) { return fmt::format("layer '{}' ({})", layer.name, layer.type); }

// An update spreads a bad gradient to all earlier layers, so the last one with bad weights is nearest to its origin.
Cause blame_update(const Net& net, int param) {
  const int owner = net.params()[param].layer;
  const NetLayer& layer = net.layers()[owner];
  if (net.params()[param].statistic) {
    return {layer.where, fmt::format("the running statistics of {} are not finite", describe(layer))};
  }
  std::string suspects;
  for (size_t i = owner + 1; i < net.layers().size() && net.layers()[i].params.empty(); ++i) {
    if (!net.layers()[i].bottoms.empty())
      suspects += fmt::format("{}'{}'", suspects.empty() ? "" : ", ", net.layers()[i].name);
  }
  return {layer.where, fmt::format("an update made the weights of {} not finite: the gradient first went bad there{}",
                                   describe(layer), suspects.empty() ? "" : ", or just before in " + suspects)};
}

std::optional<Cause> find_bad_weights(const Net& net, const Inspection& seen, bool updated) {
  for (int i = static_cast<int>(net.params().size()) - 1; i >= 0; --i) {
    if (net.params()[i].statistic || !seen.params[i].is_bad()) continue;
    if (updated) return blame_update(net, i);
    const NetLayer& layer = net.layers()[net.params()[i].layer];
    return Cause{layer.where, fmt::format("the starting weights of {} are not finite", describe(layer)),
                 "start from other weights"};
  }
  return std::nullopt;
}

std::optional<Cause> find_bad_output(const Net& net, const Inspection& seen) {
  for (const NetLayer& layer : net.layers()) {
    for (const int top : layer.tops) {
      if (!seen.blobs[top].is_bad()) continue;
      Cause cause{layer.where, fmt::format("the first output that is not finite is '{}' of {}, in {:.0f} of {} values",
                                           net.blobs()[top].name, describe(layer), seen.blobs[top].non_finite,
                                           seen.blobs[top].count)};
      if (layer.bottoms.empty()) cause.hint = "this batch of the data holds NaN or infinite values";
      return cause;
    }
  }
  return std::nullopt;
}

std::optional<Cause> find_bad_gradient(const Net& net, const Inspection& seen) {
  for (auto layer = net.layers().rbegin(); layer != net.layers().rend(); ++layer) {
    // A blob's gradient is the sum of what its readers give.
    for (const int top : layer->tops) {
      if (!seen.blob_gradients[top].is_bad()) continue;
      Cause cause{layer->where};
      for (const NetLayer& reader : net.layers()) {
        if (std::find(reader.bottoms.begin(), reader.bottoms.end(), top) == reader.bottoms.end()) continue;
        cause.what += (cause.what.empty() ? "" : " or ") + describe(reader);
        cause.where = reader.where;
      }
      cause.what = fmt::format("the first gradient that is not finite is that of '{}', from {}", net.blobs()[top].name,
                               cause.what.empty() ? "its loss_weight" : cause.what);
      return cause;
    }
    for (const NetLayer::Use& use : layer->params) {
      if (!seen.param_gradients[use.param].is_bad()) continue;
      return Cause{layer->where, "the first gradient that is not finite is that of the weights of " + describe(*layer)};
    }
  }
  return std::nullopt;
}

// An update has spoilt the weights that would show where its gradient went bad. But such a fault, as the slope of a
// root at 0, seldom depends on their exact values: the pass is replayed with fillers in place of those that are not
// finite.
std::optional<Cause> find_bad_gradient_again(NetRunner& runner, int kind, const Feed& feed, const Inspection& seen) {
  const Net& net = runner.net();
  std::map<std::string, std::vector<float>> spoilt;
  for (int i = 0; i < std::ssize(net.params()); ++i) {
    if (!seen.params[i].is_bad()) continue;
    const std::string& key = net.params()[i].key;
    const std::vector<float>& values = spoilt[key] = runner.engine().read_state(key);
    std::vector<float> mended(values.size());
    net.fill(i, mended);
    for (size_t k = 0; k < values.size(); ++k) {
      if (std::isfinite(values[k])) mended[k] = values[k];
    }
    runner.engine().write_state(key, mended);
  }
  const Inspection again = inspect(runner, kind, feed);
  for (const auto& named : spoilt) runner.engine().write_state(named.first, named.second);
  return find_bad_output(net, again) ? std::nullopt : find_bad_gradient(net, again);
}

std::optional<Cause> find_cause(NetRunner& runner, const Feed& feed, bool backward, bool updated) {
  const int kind = runner.add_pass("inspect", inspecting_pass(backward, trace_loss_scale));
  Inspection seen;
  try {
    seen = inspect(runner, kind, feed);
  } catch (const UserError& error) {
    return Cause{{}, "the pass could not be replayed to find the layer at fault: " + error.message()};
  }
  if (auto cause = find_bad_weights(runner.net(), seen, updated)) {
    const std::optional<Cause> origin = updated ? find_bad_gradient_again(runner, kind, feed, seen) : std::nullopt;
    if (!origin) return *cause;
    return Cause{origin->where,
                 "an earlier update spoilt the weights, and in a replay with sound ones " + origin->what};
  }
  if (auto cause = find_bad_output(runner.net(), seen)) return *cause;
  return find_bad_gradient(runner.net(), seen);
}

Divergence divergence_from(const Cause& cause, const DivergedPass& pass, const char* under_finite_loss) {
  const char* symptom = std::isnan(pass.loss)   ? "the loss is NaN"
                        : std::isinf(pass.loss) ? "the loss is infinite"
                                                : under_finite_loss;
  return Divergence(
      UserError(cause.where, "training diverged at iteration {}, where {}; {}", pass.iteration, symptom, cause.what)
          .hint(cause.hint.value_or(pass.batch_is_suspect ? kRecordCure : kUsualCure)));
}

}  // namespace

std::optional<Divergence> find_divergence(NetRunner& runner, const Feed& feed, const DivergedPass& pass) {
  const std::optional<Cause> cause = find_cause(runner, feed, /*backward=*/true, pass.updated);
  if (!cause) return std::nullopt;
  return divergence_from(*cause, pass, "the gradient is not finite");
}

Divergence explain_overflow(const DivergedPass& pass) {
  return divergence_from({{}, kOverflow, kUsualCure}, pass, "the update is not finite");
}

Divergence explain_unrepeated_divergence(int iteration) {
  return Divergence(
      UserError("training diverged before iteration {}, and the run cannot be replayed to find out where", iteration)
          .hint("the data has changed under the run or can no longer be read, or a layer runs on the host"));
}

UserError explain_bad_test_loss(NetRunner& runner, const NetRunner::Cursor& start, int batch) {
  runner.seek(start);
  for (int skipped = 0; skipped < batch; ++skipped) runner.recycle(runner.next_feed());
  const Cause cause =
      find_cause(runner, runner.next_feed(), /*backward=*/false, /*updated=*/false).value_or(Cause{{}, kOverflow});
  return UserError(cause.where, "the loss of batch {} is not finite; {}", batch, cause.what)
      .hint(cause.hint.value_or("check that the data is scaled as it was in training"));
}

UserError explain_bad_weights(const Net& net, int param, int iteration) {
  const Cause cause = blame_update(net, param);
  return UserError(cause.where, "training diverged before iteration {}, so no snapshot is written; {}", iteration,
                   cause.what)
      .hint(cause.hint.value_or(kUsualCure));
}

}  // namespace cortado
