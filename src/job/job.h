#pragma once

#include <memory>
#include <string>
#include <vector>

#include "job/job_options.h"
#include "job/net_runner.h"

namespace cortado {

// The nets of one run, which share a device, their weights and one arena. Until start() it needs no device and holds no
// tensor:
//
//   Job job(options, choose_target(options, definition));
//   NetRunner& runner = job.add_net(definition, job.net_options(/*training=*/false));
//   const int forward = runner.add_pass("forward", forward_pass({runner.net().find_blob("prob")}));
//   job.start();                          // or job.plan(), only to see what that would allocate
//   initialize_weights(job, {"model.caffemodel"});
//   PendingPass pass = runner.start(forward);
//   pass.finish();
//   pass.output(blob_output(runner.net().find_blob("prob")));
class Job {
 public:
  // Draws a seed if the options give none.
  Job(JobOptions options, const Target& target);
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const JobOptions& options() const { return options_; }
  const Target& target() const { return target_; }
  const Ranks* ranks() const { return options_.ranks.get(); }
  uint64_t seed() const { return seed_; }

  // What the job's options say of its main net.
  NetOptions net_options(bool training) const;
  NetRunner& add_net(const caffe::NetParameter& definition, NetOptions options);
  const std::vector<std::unique_ptr<NetRunner>>& runners() const { return runners_; }

  // The plan under the options' budget, whether it meets it or not. Its Programs are named "NET/PASS".
  JobPlan plan() { return plan_within(options_.memory_budget); }
  JobPlan plan_within(int64_t budget_bytes);
  // Its total is the least budget that the job meets.
  JobPlan smallest_plan() { return plan_within(1); }
  // What the sources hold on the host, beside the plan.
  int64_t read_ahead_bytes() const;

  // Host memory that the job's owner will take later, and that a plan for the CPU must leave free.
  void set_host_reserve(int64_t bytes) { host_reserve_ = bytes; }

  // Opens the device, unless a backend is given, fits the plan to it and allocates. `choices` are a Backend's from an
  // earlier run. All weights are zero afterwards.
  void start(const std::string& choices = "", std::unique_ptr<Backend> backend = nullptr);
  Engine& engine();
  // The one given, or the one that the job was fitted to; 0 for none.
  int64_t memory_budget() const { return memory_budget_; }

 private:
  JobOptions options_;
  Target target_;
  uint64_t seed_;
  int64_t memory_budget_;
  int64_t host_reserve_ = 0;
  std::vector<std::unique_ptr<NetRunner>> runners_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Engine> engine_;
};

// Caffe's first line: "Use CPU." or "Using GPUs 0".
void log_devices(const JobOptions& options);

}  // namespace cortado
