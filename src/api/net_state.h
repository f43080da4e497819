#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "api/host_inputs.h"
#include "api/passes.h"
#include "cortado/api.h"
#include "job/job.h"

namespace cortado::api {

JobOptions to_job_options(const Options& options, const caffe::SolverParameter* solver);

struct Net::State {
  // All that backward() needs to run the last forward pass again.
  struct Replay {
    Feed feed;
    std::map<int, Tensor> written;
    Outputs state_before;  // the carries and running statistics that the pass changed
    int64_t weights_version = 0;
  };

  // `owner` keeps the job alive. The nets of one job share `version`.
  State(std::shared_ptr<void> owner, Job& net_job, NetRunner& net_runner, std::shared_ptr<int64_t> version);

  const cortado::Net& net() const { return runner.net(); }
  PassRequest forward_request() const;
  // The runner's number for this kind of pass.
  int kind_of(const PassRequest& request);

  std::shared_ptr<void> job_owner;
  Job& job;
  NetRunner& runner;
  std::shared_ptr<int64_t> weights_version;  // counts the changes
  HostInputs inputs;
  std::set<std::string> kept;
  std::vector<std::pair<PassRequest, int>> kinds;

  std::optional<Replay> replay;
  std::optional<std::map<int, Tensor>> blobs, gradients;  // of the last passes, by index in the net's blobs
};

}  // namespace cortado::api
