#include <glog/logging.h>

#include "api/net_state.h"
#include "base/log_setup.h"

namespace cortado::api {

JobOptions to_job_options(const Options& options, const caffe::SolverParameter* solver) {
  if (options.batch_size < 0) throw UserError("batch_size cannot be negative");
  if (options.memory_budget < 0) throw UserError("memory_budget cannot be negative");
  JobOptions job;
  job.gpus = choose_gpus(options.gpu, solver);
  if (job.gpus.size() > 1) {
    throw UserError("an embedded net runs on one device, but gpu is '{}'", options.gpu)
        .hint("'cortado train' can use several");
  }
  if (!options.precision.empty()) job.precision = parse_precision(options.precision);
  job.batch_size = options.batch_size;
  job.memory_budget = options.memory_budget;
  job.level = options.level;
  job.stages = options.stages;
  job.seed = options.seed;
  job.feed_inputs = true;
  return job;
}

void set_log(Log log) {
  if (!log_has_started()) {
    FLAGS_logtostderr = true;
    google::InitGoogleLogging("cortado");
  }
  FLAGS_minloglevel = log == Log::kAll        ? google::GLOG_INFO
                      : log == Log::kWarnings ? google::GLOG_WARNING
                                              : google::GLOG_FATAL;
}

}  // namespace cortado::api
