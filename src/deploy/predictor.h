#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "deploy/model.h"
#include "job/job.h"

namespace cortado {

// Runs a Model on a device, with its normalisation folded into the weights.
class Predictor {
 public:
  // Gives the blobs named in `blobs`. Of the options, only those about the device count.
  Predictor(Model model, const std::vector<std::string>& blobs, const JobOptions& options);

  const DeployNet& deploy_net() const { return deploy_; }
  const Net& net() const { return runner_->net(); }
  // Whether the first input may have this shape.
  bool accepts(const Shape& shape);

  // One tensor for each input, preprocessed. Returns at once on a GPU.
  PendingPass start(std::vector<HostTensor> inputs);
  // Waits for the pass, and returns the blobs by name.
  std::map<std::string, StoredBlob> finish(PendingPass& pass) const;

 private:
  DeployNet deploy_;
  std::unique_ptr<Job> job_;
  NetRunner* runner_ = nullptr;
  int kind_ = 0;
  std::vector<int> blobs_;
  std::map<std::vector<int64_t>, bool> accepted_;
};

}  // namespace cortado
