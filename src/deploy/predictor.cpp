#include "deploy/predictor.h"

#include "deploy/folding.h"
#include "job/recipes.h"
#include "job/weights.h"

namespace cortado {

Predictor::Predictor(Model model, const std::vector<std::string>& blobs, const JobOptions& options) {
  if (options.optimize) fold_normalization(model, blobs);
  deploy_ = std::move(model.net);
  job_ = std::make_unique<Job>(JobOptions{.gpus = options.gpus,
                                          .precision = options.precision,
                                          .optimize = options.optimize,
                                          .memory_budget = options.memory_budget,
                                          .seed = options.seed,
                                          .feed_inputs = true,
                                          .log = false},
                               choose_target(options, *deploy_.definition));
  runner_ = &job_->add_net(*deploy_.definition, job_->net_options(/*training=*/false));
  for (const std::string& name : blobs) blobs_.push_back(net().find_blob(name));
  kind_ = runner_->add_pass("predict", forward_pass(blobs_));
  job_->start();
  copy_weights(model.weights, "", net(), job_->engine());
}

bool Predictor::accepts(const Shape& shape) {
  const auto [entry, is_new] = accepted_.emplace(shape.to_vector(), false);
  if (is_new) entry->second = deploy_.try_shapes(net(), {{deploy_.inputs.at(0).name, shape}}) != nullptr;
  return entry->second;
}

PendingPass Predictor::start(std::vector<HostTensor> inputs) {
  CORTADO_ASSERT(inputs.size() == deploy_.inputs.size());
  // Both the inputs and the feeders are in the order of the file.
  auto next = std::make_move_iterator(inputs.begin());
  runner_->set_host_feed([&](int feeder) {
    const auto first = std::exchange(next, next + std::ssize(net().feeders()[feeder].specs));
    return Batch(first, next);
  });
  PendingPass pass = runner_->start(kind_);
  runner_->set_host_feed(nullptr);
  return pass;
}

std::map<std::string, StoredBlob> Predictor::finish(PendingPass& pass) const {
  pass.finish();
  std::map<std::string, StoredBlob> results;
  for (const int blob : blobs_) {
    results[net().blobs()[blob].name] = {.shape = pass.blob_shape(blob), .data = pass.output(blob_output(blob))};
  }
  return results;
}

}  // namespace cortado
