#pragma once

#include <memory>
#include <vector>

#include "job/job.h"

namespace cortado {

// A solver's nets and their kinds of pass. Making one needs no device and runs no filler, and job().plan() is the very
// plan that training allocates. The train net is the job's first, and its first Program is the updating pass.
class TrainingJob {
 public:
  // Kinds of pass, for the net's runner; -1 for those that the solver has no need of.
  struct TrainNet {
    NetRunner* runner = nullptr;
    int update = -1, accumulate = -1, inspect = -1;
  };
  struct TestNet {
    NetRunner* runner = nullptr;
    int score = -1, inspect = -1;
    int passes = 0;  // test_iter
  };

  // The solver's precision, memory_budget and random_seed apply where the options have none. Its solver_mode does not:
  // see choose_gpus.
  TrainingJob(const caffe::SolverParameter& solver, JobOptions options);

  const caffe::SolverParameter& solver() const { return *solver_; }
  void set_base_lr(float base_lr);
  Job& job() { return *job_; }
  const TrainNet& train() const { return train_; }
  const std::vector<TestNet>& tests() const { return tests_; }
  // NVCaffe's global_grad_scale, or 0.
  float first_loss_scale() const { return first_loss_scale_; }

 private:
  void add_train_net(const caffe::NetParameter& definition);
  void add_test_nets(const caffe::NetParameter& train_definition);
  void add_test_net(const caffe::NetParameter& definition, const std::string& origin);

  std::shared_ptr<caffe::SolverParameter> solver_;
  std::unique_ptr<Job> job_;
  TrainNet train_;
  std::vector<TestNet> tests_;
  float first_loss_scale_ = 0;
};

}  // namespace cortado
