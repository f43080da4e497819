#include "deploy/model.h"

#include <glog/logging.h>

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

void warn_of_batch_statistics(const Net& net) {
  for (const NetLayer& layer : net.layers()) {
    if (!lacks_statistics(*layer.definition)) continue;
    LOG(WARNING) << "BN layers such as '" << layer.name << "' normalise by each batch, so a result depends on the "
                 << "other images in it. 'cortado compute_bn_statistics' folds the training set's statistics in.";
    return;
  }
}

}  // namespace

Model load_model(DeployNet net, const std::vector<std::string>& weight_files) {
  Job job({.seed = 0, .log = false}, Target{});
  NetRunner& runner = job.add_net(*net.definition, job.net_options(/*training=*/false));
  runner.add_pass("weights", declare_parameters);
  job.start();
  initialize_weights(job, weight_files);
  warn_of_batch_statistics(runner.net());

  Weights weights = collect_weights(runner.net(), job.engine());
  for (StoredLayer& layer : weights.layers) {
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

}  // namespace cortado
