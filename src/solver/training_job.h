#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "job/epoch.h"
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
    int passes = 0;                  // test_iter
    std::optional<Epoch> whole_set;  // if the passes go exactly once through it
  };

  // It applies with_solver_fields. The solver's solver_mode does not count here: see choose_gpus.
  TrainingJob(const caffe::SolverParameter& solver, JobOptions options);

  // With epochs counted as iterations, and a test_iter for each test net.
  const caffe::SolverParameter& solver() const { return *solver_; }
  void set_base_lr(float base_lr);
  Job& job() { return *job_; }
  const TrainNet& train() const { return train_; }
  const std::vector<TestNet>& tests() const { return tests_; }
  // 0 unless the solver counts in epochs.
  int64_t iterations_per_epoch() const { return iterations_per_epoch_; }
  // NVCaffe's global_grad_scale, or 0.
  float first_loss_scale() const { return first_loss_scale_; }

 private:
  void add_train_net(caffe::NetParameter definition);
  void add_test_nets(const caffe::NetParameter& train_definition);
  void add_test_net(caffe::NetParameter definition, const std::string& origin);

  std::shared_ptr<caffe::SolverParameter> solver_;
  std::unique_ptr<Job> job_;
  TrainNet train_;
  std::vector<TestNet> tests_;
  float first_loss_scale_ = 0;
  int64_t iterations_per_epoch_ = 0;
  bool whole_sets_ = false;
};

// Takes the solver's precision, memory_budget and random_seed where the options have none.
JobOptions with_solver_fields(JobOptions options, const caffe::SolverParameter& solver);

// The file of the first test net, with the solver's state for it. It is that of `net` if the solver names no other.
caffe::NetParameter read_first_test_net(const caffe::SolverParameter& solver);

}  // namespace cortado
