#include <gtest/gtest.h>

#include "backends/forwarding_backend.h"
#include "formats/prototxt/prototxt.h"
#include "proto/caffe.pb.h"
#include "solver/checkpoint.h"
#include "solver/solver.h"
#include "support/scratch_folder.h"

namespace cortado {
namespace {

// Runs on the CPU, and throws at the end of one run, whose updates have then been applied.
class FailingBackend final : public op_table::ForwardingBackend {
 public:
  FailingBackend(Backend& cpu, int sound_runs) : ForwardingBackend(cpu), sound_runs_(sound_runs) {}

  std::unique_ptr<Executable> load(const BoundPlan& bound, bool tune) override {
    return std::make_unique<Failing>(inner().load(bound, tune), sound_runs_);
  }

 private:
  struct Failing final : Executable {
    Failing(std::unique_ptr<Executable> loaded, int& runs) : inner(std::move(loaded)), sound_runs(runs) {}

    std::unique_ptr<Run> start(std::span<const Upload> uploads, std::span<const Download> downloads) override {
      std::unique_ptr<Run> run = inner->start(uploads, downloads);
      if (sound_runs-- == 0) throw UserError("a kernel has failed");
      return run;
    }
    std::vector<OpTiming> profile(std::span<const Upload> uploads, int repeats) override {
      return inner->profile(uploads, repeats);
    }

    std::unique_ptr<Executable> inner;
    int& sound_runs;
  };

  int sound_runs_;
};

// With a `largest_label` above 2, a label is out of range now and then.
caffe::SolverParameter solver_with(float largest_label, const std::string& fields) {
  return parse_solver(fmt::format(R"(base_lr: 0.05 momentum: 0.9 lr_policy: "fixed" max_iter: 200 {1} net_param {{
      layer {{ name: "in" type: "DummyData" top: "x" top: "label" top: "cont" dummy_data_param {{
               shape {{ dim: [2, 2, 3] }} shape {{ dim: 2 }} shape {{ dim: [2, 2] }} data_filler {{ type: "gaussian" }}
               data_filler {{ type: "uniform" max: {0} }} data_filler {{ value: 1 }} }} }}
      layer {{ name: "floor" type: "Threshold" bottom: "label" top: "one" threshold_param {{ threshold: 1 }} }}
      layer {{ name: "over" type: "Threshold" bottom: "label" top: "two" threshold_param {{ threshold: 2 }} }}
      layer {{ name: "class" type: "Eltwise" bottom: "one" bottom: "two" top: "class" }}
      layer {{ name: "lstm" type: "LSTM" bottom: "x" bottom: "cont" top: "h"
               recurrent_param {{ num_output: 2 weight_filler {{ type: "xavier" }} }} }}
      layer {{ name: "norm1" type: "BatchNorm" bottom: "h" top: "h" }}
      layer {{ name: "fc" type: "InnerProduct" bottom: "h" top: "fc"
               inner_product_param {{ num_output: 2 weight_filler {{ type: "xavier" }} }} }}
      layer {{ name: "norm2" type: "BatchNorm" bottom: "fc" top: "fc" }}
      layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "class" top: "loss" }} }})",
                                  largest_label, fields),
                      "solver");
}

std::vector<std::vector<float>> values_of(const Snapshot& snapshot) {
  std::vector<std::vector<float>> values;
  for (const StoredLayer& layer : snapshot.weights.layers) {
    for (const StoredBlob& blob : layer.blobs) values.push_back(blob.data);
  }
  for (const StoredBlob& blob : snapshot.state.history) values.push_back(blob.data);
  for (const auto& carry : snapshot.state.run->net(0).state()) values.push_back(from_proto(carry.blob()).data);
  return values;
}

Snapshot present_state(Solver& solver) {
  return capture_snapshot(solver.training(), {0, RateSchedule(solver.training().solver()), LossWindow(1)});
}

// A GPU's Programs bundle their stores, so those are run too, by the CPU's backend.
TEST(Recovery, ABadLabelInAnyPassLeavesTheStateOfTheIterationsStart) {
  for (const std::vector<int>& gpus : {std::vector<int>(), std::vector{0}}) {
    for (uint64_t seed = 0; seed < 4; ++seed) {
      SCOPED_TRACE(fmt::format("seed {} for {} GPUs", seed, gpus.size()));
      const JobOptions options{.gpus = gpus, .precision = Precision::kFp32, .seed = seed, .log = false};
      const caffe::SolverParameter settings = solver_with(2.05, "iter_size: 3");
      Solver broken(settings, options, {}, make_cpu_backend()), unbroken(settings, options, {}, make_cpu_backend());
      EXPECT_THROW(broken.step(200), UserError);
      unbroken.step(broken.iteration());
      EXPECT_EQ(values_of(present_state(broken)), values_of(present_state(unbroken)));
    }
  }
}

TEST(Recovery, APassThatFailsAfterItsUpdatesIsUndone) {
  const testing::ScratchFolder folder;
  const caffe::SolverParameter settings =
      solver_with(2, fmt::format("iter_size: 2 random_seed: 1 snapshot_prefix: '{}'", folder.path("run")));
  const std::unique_ptr<Backend> cpu = make_cpu_backend();
  Solver broken(settings, {.log = false}, {}, std::make_unique<FailingBackend>(*cpu, /*sound_runs=*/11));
  EXPECT_THROW(broken.solve(), UserError);

  Solver unbroken(settings, {.log = false});
  unbroken.step(5);
  EXPECT_EQ(values_of(read_snapshot(folder.path("run_iter_5.solverstate"))), values_of(present_state(unbroken)));
}

}  // namespace
}  // namespace cortado
