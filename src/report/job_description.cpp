#include "report/job_description.h"

#include <algorithm>

#include "job/inspection.h"
#include "job/recipes.h"
#include "layers/sources.h"
#include "proto/caffe.pb.h"
#include "ranks/ranks.h"
#include "solver/training_job.h"

namespace cortado {
namespace {

bool has_memory_data(const caffe::NetParameter& net) {
  return std::any_of(net.layer().begin(), net.layer().end(),
                     [](const caffe::LayerParameter& layer) { return source_kind(layer) == SourceKind::kMemory; });
}

}  // namespace

JobDescription::JobDescription(const caffe::SolverParameter& solver, JobOptions options)
    : solver_(std::make_shared<caffe::SolverParameter>(solver)), options_(std::move(options)) {}

JobDescription::JobDescription(const caffe::NetParameter& net, bool training, JobOptions options)
    : net_(std::make_shared<caffe::NetParameter>(net)),
      training_(training),
      backward_(training),
      options_(std::move(options)) {
  // Only a program that embeds the net can run this one, and it gives the inputs.
  if (has_memory_data(net)) options_.feed_inputs = true;
}

JobDescription JobDescription::with_backward() const {
  JobDescription changed = *this;
  changed.backward_ = true;
  return changed;
}

std::shared_ptr<Job> JobDescription::set_up(const Changes& changes) const {
  JobOptions options = options_;
  options.log = false;
  // Shapes stand in for data, which has to be uploaded.
  if (!options.shapes.empty()) options.feed_inputs = true;
  if (changes.batch_size > 0) options.batch_size = changes.batch_size;
  if (changes.precision) options.precision = changes.precision;

  if (solver_) {
    caffe::SolverParameter solver = *solver_;
    if (changes.iter_size > 0) solver.set_iter_size(changes.iter_size);
    // Ranks that are really connected would wait for each other.
    const int ranks = options.ranks ? options.ranks->size() : static_cast<int>(options.gpus.size());
    options.ranks = ranks > 1 ? std::make_shared<Ranks>(ranks) : nullptr;
    const auto training = std::make_shared<TrainingJob>(solver, options);
    return {training, &training->job()};
  }
  auto job = std::make_shared<Job>(options, choose_target(options, *net_));
  NetOptions net_options = job->net_options(training_);
  net_options.pad_graphs = true;
  NetRunner& runner = job->add_net(*net_, net_options);
  runner.add_pass(backward_ ? "gradient" : "score", backward_ ? gradient_pass() : scoring_pass());
  if (!backward_ && runner.net().debug_info()) runner.add_pass("inspect", inspecting_pass(/*backward=*/false));
  return job;
}

int64_t batch_size_of(const Net& net) {
  for (const NetLayer& layer : net.layers()) {
    if (!layer.bottoms.empty() || !layer.params.empty() || layer.tops.empty()) continue;
    const Shape& shape = net.blobs()[layer.tops[0]].shape;
    if (shape.rank() > 0) return shape[0];
  }
  return 0;
}

}  // namespace cortado
