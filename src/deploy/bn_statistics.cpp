#include "deploy/bn_statistics.h"

#include <glog/logging.h>

#include <cmath>
#include <set>

#include "formats/prototxt/source_map.h"
#include "ir/builder.h"
#include "job/epoch.h"
#include "job/weights.h"
#include "layers/batch_norm.h"
#include "layers/helpers.h"
#include "layers/sources.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

struct Statistics {
  int layer = 0;
  std::vector<double> mean, variance;

  std::string output(const char* which) const { return fmt::format("statistics/{}/{}", layer, which); }
};

// Layers such as Dropout behave as they will at inference.
caffe::NetParameter without_noise(caffe::NetParameter net) {
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    if (!layer.has_phase() && layer.bottom_size() > 0 && traits_of(layer).adds_noise) layer.set_phase(caffe::TEST);
  }
  return net;
}

int64_t batches_in_epoch(const Net& net) {
  if (const std::optional<Epoch> epoch = find_epoch(net)) return epoch->batches();
  throw UserError("the size of the training set is not known").hint("give the number of batches with --iterations");
}

PassRecipe statistics_pass(const std::vector<Statistics>& wanted) {
  return [wanted](const Net& net, Builder& builder, const FeedSpecs& specs) {
    Trace trace = net.trace(builder, specs, {.side_effects = false});
    for (const Statistics& statistics : wanted) {
      const Value x = trace.blobs[net.layers()[statistics.layer].bottoms[0]];
      std::vector<int> axes = axis_range(0, x.shape().rank());
      std::erase(axes, 1);
      builder.set_origin(statistics.layer, Stage::kForward);
      const Moments batch = moments(x, axes);
      builder.output(statistics.output("mean"), batch.mean);
      builder.output(statistics.output("variance"), batch.variance);
    }
    return trace;
  };
}

void add_share(std::vector<double>& average, const std::vector<float>& values, int64_t shares) {
  average.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) average[i] += values[i] / static_cast<double>(shares);
}

void fold(const Statistics& statistics, const LayerTraits::ChannelAffine& form, StoredLayer& layer) {
  std::vector<float>&scale = layer.blobs[form.scale.value()].data, &shift = layer.blobs[form.shift.value()].data;
  for (size_t c = 0; c < scale.size(); ++c) {
    const double factor = scale[c] / std::sqrt(statistics.variance[c] + form.eps);
    scale[c] = static_cast<float>(factor);
    shift[c] = static_cast<float>(shift[c] - factor * statistics.mean[c]);
    if (!std::isfinite(shift[c])) throw UserError("the statistics of layer '{}' are not finite", layer.name);
  }
}

void switch_to_inference(caffe::NetParameter& net, const std::set<std::string>& names) {
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    if (lacks_statistics(layer) && names.contains(layer.name())) switch_to_folded_statistics(layer);
  }
}

}  // namespace

void warn_of_batch_statistics(const Net& net) {
  for (const NetLayer& layer : net.layers()) {
    const auto form = layer.layer->traits().channel_affine;
    // Loading the weights warns of a TEST layer that has stored statistics and does not use them.
    if (!form || !form->uses_batch(layer.training) || (form->variance && !layer.training)) continue;
    LOG(WARNING) << layer.type << " layers such as '" << layer.name << "' normalise by each batch, so a result "
                 << "depends on the other samples in it. "
                 << (form->variance ? "Remove 'phase: TRAIN' to use the stored statistics."
                                    : "'cortado compute_bn_statistics' folds the training set's statistics in.");
    return;
  }
}

Weights fold_bn_statistics(caffe::NetParameter& net, const JobOptions& job_options, const StatisticsOptions& options) {
  Job job(job_options, choose_target(job_options, net));
  NetRunner& runner = job.add_net(without_noise(net), job.net_options(/*training=*/true));
  std::vector<Statistics> all;
  for (int index = 0; index < std::ssize(runner.net().layers()); ++index) {
    if (lacks_statistics(*runner.net().layers()[index].definition)) all.push_back({.layer = index});
  }
  if (all.empty()) {
    throw UserError(where(net), "the TRAIN net has no BN layer in LEARN mode")
        .hint("BatchNorm layers keep their own statistics, and need nothing before inference");
  }
  const int64_t batches = options.batches > 0 ? options.batches : batches_in_epoch(runner.net());
  const int kind = runner.add_pass("statistics", statistics_pass(all));
  job.start();
  initialize_weights(job, options.weight_files);

  for (int64_t batch = 0; batch < batches; ++batch) {
    PendingPass pass = runner.start(kind);
    pass.finish();
    for (Statistics& statistics : all) {
      add_share(statistics.mean, pass.output(statistics.output("mean")), batches);
      add_share(statistics.variance, pass.output(statistics.output("variance")), batches);
    }
    if (options.progress) options.progress(batch + 1, batches);
  }

  Weights weights = collect_weights(runner.net(), job.engine());
  for (StoredLayer& layer : weights.layers) layer.definition = nullptr;
  std::set<std::string> names;
  for (const Statistics& statistics : all) {
    StoredLayer& layer = weights.layers[statistics.layer];
    if (layer.blobs[0].shared || layer.blobs[1].shared) {
      throw UserError(runner.net().layers()[statistics.layer].where,
                      "layer '{}' shares its blobs, which cannot hold the statistics of two layers", layer.name);
    }
    fold(statistics, runner.net().layers()[statistics.layer].layer->traits().channel_affine.value(), layer);
    names.insert(layer.name);
  }
  switch_to_inference(net, names);
  return weights;
}

}  // namespace cortado
