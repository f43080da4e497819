#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "job/job.h"

namespace cortado {

// The files and options of a job, from which it can be set up any number of times without a device: as it is, to see
// its plan, or with changes, to see what else would fit.
class JobDescription {
 public:
  struct Changes {
    int64_t batch_size = 0;  // 0 keeps it
    int iter_size = 0;       // 0 keeps it
    std::optional<Precision> precision;
  };

  // What `train` runs.
  JobDescription(const caffe::SolverParameter& solver, JobOptions options);
  // What `time` runs for a TRAIN net, and `test` for a TEST net.
  JobDescription(const caffe::NetParameter& net, bool training, JobOptions options);

  // With a backward pass even in a TEST net, as `time` runs one.
  JobDescription with_backward() const;

  // Logs nothing. The main net is the job's first.
  std::shared_ptr<Job> set_up(const Changes& changes) const;
  std::shared_ptr<Job> set_up() const { return set_up({}); }

  // Null for a net on its own.
  const caffe::SolverParameter* solver() const { return solver_.get(); }

 private:
  std::shared_ptr<const caffe::SolverParameter> solver_;
  std::shared_ptr<const caffe::NetParameter> net_;
  bool training_ = true, backward_ = true;
  JobOptions options_;
};

// The first axis of the net's first input; 0 if there is none.
int64_t batch_size_of(const Net& net);

}  // namespace cortado
