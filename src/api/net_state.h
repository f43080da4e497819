#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>

#include "api/host_inputs.h"
#include "cortado/api.h"
#include "job/blob_store.h"
#include "job/job.h"

namespace cortado::api {

JobOptions to_job_options(const Options& options, const caffe::SolverParameter* solver);

struct Net::State {
  // `owner` keeps the job alive. The nets of one job share `version`.
  State(std::shared_ptr<void> owner, Job& net_job, NetRunner& net_runner, std::shared_ptr<int64_t> version);

  const cortado::Net& net() const { return runner.net(); }
  void keep_data(int blob);
  void keep_diff(int blob);

  std::shared_ptr<void> job_owner;
  Job& job;
  NetRunner& runner;
  std::shared_ptr<int64_t> weights_version;  // counts the changes
  HostInputs inputs;
  BlobStore store;

  // By index in the net's blobs: what later passes keep, and what the last ones did. Nothing if there is no such pass.
  std::set<int> kept_data, kept_diffs;
  std::optional<std::set<int>> readable_data, readable_diffs;
  int64_t forward_version = 0;  // of the weights
};

}  // namespace cortado::api
