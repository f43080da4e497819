#include <numeric>

#include "command.h"
#include "deploy/answers.h"
#include "deploy/image_batches.h"
#include "formats/lists.h"
#include "formats/prototxt/prototxt.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

enum Positional { kDeploy, kWeights, kMean, kLabels, kImage };
constexpr int kClassesShown = 5;

// As in Caffe's example, the mean image counts only by the average of each channel, and so may have any size.
std::vector<float> channel_means(const std::string& path) {
  const StoredBlob mean = read_blob_file(path);
  if (mean.shape.rank() < 3 || mean.data.empty())
    throw UserError(Location{path}, "it is {}, not an image", mean.shape.to_string());
  const int64_t plane = mean.shape[-2] * mean.shape[-1];
  std::vector<float> means;
  for (auto begin = mean.data.begin(); begin != mean.data.end(); begin += plane) {
    means.push_back(static_cast<float>(std::accumulate(begin, begin + plane, 0.0) / static_cast<double>(plane)));
  }
  return means;
}

void run(const Arguments& arguments) {
  const JobOptions job = job_options(arguments);
  const std::vector<std::string> labels = read_label_names(arguments.positional(kLabels));
  const DeployNet deploy = derive_deploy_net(read_net(arguments.positional(kDeploy)),
                                             {.level = job.level,
                                              .stages = job.stages,
                                              .batch_size = 1,
                                              .mean_values = channel_means(arguments.positional(kMean))});
  if (deploy.inputs.size() != 1 || deploy.outputs.size() != 1) {
    throw UserError("the net must have one input and one output, but has {} and {}", deploy.inputs.size(),
                    deploy.outputs.size());
  }
  Predictor predictor(load_model(deploy, split_at_commas(arguments.positional(kWeights))), deploy.outputs, job);
  PendingPass pass = predictor.start({ImageBatcher(predictor, {arguments.positional(kImage)}).next().tensor});
  const std::vector<float> scores = predictor.finish(pass).at(deploy.outputs[0]).data;
  if (labels.size() != scores.size()) {
    throw UserError(Location{arguments.positional(kLabels)}, "it has {} names, but the net has {} outputs",
                    labels.size(), scores.size());
  }
  if (!is_meaningful(scores)) throw UserError("the output '{}' holds NaN or infinity", deploy.outputs[0]);
  fmt::print("---------- Prediction for {} ----------\n", arguments.positional(kImage));
  for (const int best : top_classes(scores, kClassesShown)) fmt::print("{:.4f} - \"{}\"\n", scores[best], labels[best]);
}

const RegisterCommand kClassification({.name = "classification",
                                       .summary = "Classify one image, as Caffe's C++ example does",
                                       .usage = "DEPLOY WEIGHTS MEAN LABELS IMAGE [FLAGS]",
                                       .flags = with_job_flags({}),
                                       .least_positional = kImage + 1,
                                       .most_positional = kImage + 1,
                                       .run = run});

}  // namespace
}  // namespace cortado
