#include "deploy/model.h"

#include <algorithm>
#include <cmath>

#include "deploy/bn_statistics.h"
#include "ir/builder.h"
#include "job/weights.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

// A pass that does nothing, so that the Job holds the parameters and nothing else.
Trace declare_parameters(const Net& net, Builder& builder, const FeedSpecs& /*specs*/) {
  for (const Parameter& param : net.params()) builder.state(param.key, param.shape, StateRole::kWeights);
  return {};
}

// Another runtime's ArgMax may turn the NaN into an answer that looks sound.
void refuse_nan(const StoredLayer& layer) {
  for (const StoredBlob& blob : layer.blobs) {
    if (std::none_of(blob.data.begin(), blob.data.end(), [](float value) { return std::isnan(value); })) continue;
    throw UserError("the weights of layer '{}' hold NaN", layer.name)
        .hint("the run that wrote them diverged; use an earlier snapshot");
  }
}

// `initialize` gives the job its weights, and returns their class names.
template <typename Initialize>
Model load_with(DeployNet net, const Initialize& initialize) {
  Job job({.seed = 0, .log = false}, Target{});
  caffe::NetParameter with_ties = *net.definition;
  if (net.ties) with_ties.MergeFrom(*net.ties);
  NetRunner& runner = job.add_net(with_ties, job.net_options(/*training=*/false));
  runner.add_pass("weights", declare_parameters);
  job.start();
  std::vector<std::string> class_names = initialize(job);
  warn_of_batch_statistics(runner.net());

  Weights weights = collect_weights(runner.net(), job.engine());
  weights.class_names = std::move(class_names);
  for (StoredLayer& layer : weights.layers) {
    refuse_nan(layer);
    layer.definition = nullptr;
    for (StoredBlob& blob : layer.blobs) blob.shared = false;
  }
  const auto definition = std::make_shared<caffe::NetParameter>(*net.definition);
  for (caffe::LayerParameter& layer : *definition->mutable_layer()) {
    layer.clear_param();
    layer.clear_blobs();
  }
  net.definition = definition;
  return {std::move(net), std::move(weights)};
}

}  // namespace

Model load_model(DeployNet net, const std::vector<std::string>& weight_files) {
  return load_with(std::move(net), [&](Job& job) { return initialize_weights(job, weight_files); });
}

Model load_model(DeployNet net, const Weights& weights, const std::string& file) {
  return load_with(std::move(net), [&](Job& job) {
    initialize_weights(job, weights, file);
    return weights.class_names;
  });
}

}  // namespace cortado
