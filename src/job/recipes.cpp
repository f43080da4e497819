#include "job/recipes.h"

#include <set>

#include "ir/builder.h"

namespace cortado {
namespace {

void output_blob(const Net& net, Builder& builder, const Trace& trace, int blob) {
  builder.set_origin(net.blobs()[blob].producer, Stage::kForward);
  builder.output(blob_output(blob), trace.blobs[blob]);
}

}  // namespace

std::string blob_output(int blob) { return "runner/" + std::to_string(blob); }

std::string gradient_key(const Parameter& param) { return "gradient/" + param.key; }

std::map<size_t, Value> changed_statistics(const Net& net, Builder& builder, const Trace& trace) {
  std::map<size_t, Value> changed;
  for (size_t i = 0; i < net.params().size(); ++i) {
    const Parameter& param = net.params()[i];
    if (!param.statistic) continue;
    const Value now = builder.state(param.key, param.shape, StateRole::kWeights);
    if (builder.view(now).buffer != builder.view(trace.params[i]).buffer) changed[i] = now;
  }
  return changed;
}

void output_results(const Net& net, Builder& builder, const Trace& trace) {
  for (const NetOutput& output : net.outputs()) output_blob(net, builder, trace, output.blob);
  builder.set_origin(-1, Stage::kForward);
  builder.output(kLossOutput, trace.loss);
}

PassRecipe scoring_pass() {
  return [](const Net& net, Builder& builder, const FeedSpecs& specs) {
    Trace trace = net.trace(builder, specs);
    output_results(net, builder, trace);
    return trace;
  };
}

PassRecipe forward_pass(std::vector<int> blobs) {
  return [wanted = std::set(blobs.begin(), blobs.end())](const Net& net, Builder& builder, const FeedSpecs& specs) {
    Trace trace = net.trace(builder, specs);
    for (const int blob : wanted) output_blob(net, builder, trace, blob);
    return trace;
  };
}

PassRecipe gradient_pass() {
  return [](const Net& net, Builder& builder, const FeedSpecs& specs) {
    Trace trace = net.trace(builder, specs, {.gradients = TraceOptions::Gradients::kTiming});
    output_results(net, builder, trace);
    for (size_t i = net.params().size(); i-- > 0;) {
      if (!trace.param_gradients[i]) continue;
      builder.set_origin(net.params()[i].layer, Stage::kBackward);
      builder.store(gradient_key(net.params()[i]), trace.param_gradients[i], StateRole::kGradients);
    }
    // Nothing reads the gradients that force_backward asks for at the inputs, so their sums keep them from being
    // pruned.
    for (size_t i = 0; net.force_backward() && i < net.blobs().size(); ++i) {
      const int producer = net.blobs()[i].producer;
      if (!trace.blob_gradients[i] || !net.layers()[producer].bottoms.empty()) continue;
      builder.set_origin(producer, Stage::kBackward);
      builder.store(fmt::format("gradient/{}/blob{}", net.options().name, i), sum(trace.blob_gradients[i]),
                    StateRole::kGradients);
    }
    return trace;
  };
}

}  // namespace cortado
