#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/weights/model_file.h"
#include "job/job_options.h"
#include "net/net.h"

namespace cortado {

// Warns if a net for inference normalises by each batch because it lacks statistics or has 'phase: TRAIN'.
void warn_of_batch_statistics(const Net& net);

struct StatisticsOptions {
  std::vector<std::string> weight_files;
  int64_t batches = 0;  // 0 for once through the training data
  std::function<void(int64_t done, int64_t total)> progress;
};

// Runs the TRAIN net forward, and averages the mean and the variance that each BN layer that lacks_statistics
// sees. Returns the weights with those folded into its scale and shift, and turns the layer to INFERENCE mode in `net`.
Weights fold_bn_statistics(caffe::NetParameter& net, const JobOptions& job_options, const StatisticsOptions& options);

}  // namespace cortado
