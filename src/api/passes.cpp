#include "api/passes.h"

#include "ir/builder.h"
#include "job/recipes.h"
#include "net/interventions.h"

namespace cortado {
namespace {

Trace trace_request(const PassRequest& request, const Net& net, Builder& builder, const FeedSpecs& specs) {
  Interventions written;
  for (const auto& entry : request.written_blobs) {
    written.blobs[entry.first] = builder.input(written_blob_input(entry.first), {entry.second});
  }
  for (const auto& entry : request.written_gradients) {
    written.gradients[entry.first] = builder.input(written_gradient_input(entry.first), {entry.second});
  }
  using Gradients = TraceOptions::Gradients;
  return trace_with(
      written, net, builder, specs,
      {.gradients = request.backward ? Gradients::kAll : Gradients::kNone, .side_effects = !request.backward});
}

void output_blobs(const PassRequest& request, const Net& net, Builder& builder, const Trace& trace) {
  builder.output(kLossOutput, trace.loss);
  for (const int blob : request.read) {
    builder.set_origin(net.blobs()[blob].producer, Stage::kForward);
    builder.output(blob_output(blob), trace.blobs[blob]);
  }
}

void output_gradients(const PassRequest& request, const Net& net, Builder& builder, const Trace& trace) {
  const auto or_zeros = [&](Value gradient, const Shape& shape) {
    return gradient ? gradient : builder.constant(0, shape);
  };
  for (const int blob : request.read) {
    builder.set_origin(net.blobs()[blob].producer, Stage::kBackward);
    builder.output(blob_output(blob), or_zeros(trace.blob_gradients[blob], trace.blobs[blob].shape()));
  }
  for (size_t i = net.params().size(); i-- > 0;) {
    const Parameter& param = net.params()[i];
    builder.set_origin(param.layer, Stage::kBackward);
    builder.store(requested_gradient_key(net, param), or_zeros(trace.param_gradients[i], param.shape),
                  StateRole::kGradients);
  }
}

}  // namespace

PassRecipe requested_pass(PassRequest request) {
  return [request = std::move(request)](const Net& net, Builder& builder, const FeedSpecs& specs) {
    Trace trace = trace_request(request, net, builder, specs);
    (request.backward ? output_gradients : output_blobs)(request, net, builder, trace);
    return trace;
  };
}

std::string written_blob_input(int blob) { return "api/blob" + std::to_string(blob); }

std::string written_gradient_input(int blob) { return "api/gradient" + std::to_string(blob); }

std::string requested_gradient_key(const Net& net, const Parameter& param) {
  return "api/" + net.options().name + "/" + gradient_key(param);
}

}  // namespace cortado
