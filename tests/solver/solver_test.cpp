#include "solver/solver.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "formats/prototxt/prototxt.h"
#include "job/memory_fit.h"
#include "job/recipes.h"
#include "proto/caffe.pb.h"
#include "solver/checkpoint.h"

namespace cortado {
namespace {

struct Allocations {
  std::map<std::byte*, int64_t> live;
  int64_t ever_bytes = 0;
};

// The CPU, with its allocations counted and a chosen amount of free memory.
class CountingBackend final : public Backend {
 public:
  CountingBackend(Allocations& allocations, int64_t free_bytes) : allocations_(allocations), free_bytes_(free_bytes) {}

  DeviceInfo info() const override {
    return {.name = "counter", .total_bytes = free_bytes_, .free_bytes = free_bytes_};
  }
  std::byte* allocate(int64_t bytes) override {
    std::byte* memory = cpu_->allocate(bytes);
    allocations_.live[memory] = bytes;
    allocations_.ever_bytes += bytes;
    return memory;
  }
  void release(std::byte* memory) override {
    allocations_.live.erase(memory);
    cpu_->release(memory);
  }
  void upload(std::byte* device, std::span<const std::byte> host) override { cpu_->upload(device, host); }
  void download(const std::byte* device, std::span<std::byte> host) override { cpu_->download(device, host); }
  void synchronize() override { cpu_->synchronize(); }
  std::unique_ptr<Executable> load(const BoundPlan& bound, bool tune) override { return cpu_->load(bound, tune); }

 private:
  Allocations& allocations_;
  int64_t free_bytes_;
  std::unique_ptr<Backend> cpu_ = make_cpu_backend();
};

constexpr int64_t kPlenty = int64_t{1} << 34;

// Its activations far outweigh its weights.
caffe::SolverParameter deep_solver(const std::string& fields) {
  std::string layers = R"(layer { name: "in" type: "DummyData" top: "x" top: "label" dummy_data_param {
      shape { dim: [8, 8, 32, 32] } shape { dim: 8 } data_filler { type: "gaussian" } data_filler {} } })";
  for (int i = 0; i < 16; ++i) {
    layers += fmt::format(R"(
        layer {{ name: "conv{0}" type: "Convolution" bottom: "x" top: "x"
                 convolution_param {{ num_output: 8 kernel_size: 1 weight_filler {{ type: "xavier" }} }} }}
        layer {{ name: "tanh{0}" type: "TanH" bottom: "x" top: "x" }})",
                          i);
  }
  layers += R"(layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
                       inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
               layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" })";
  return parse_solver(
      "base_lr: 0.001 lr_policy: 'fixed' max_iter: 2 display: 2 random_seed: 1 "
      "snapshot_after_train: false net_param {" +
          layers + "} " + fields,
      "solver");
}

int64_t planned_bytes(const caffe::SolverParameter& solver, const JobOptions& options) {
  return TrainingJob(solver, options).job().plan().total_bytes();
}

TEST(Solver, AllocatesExactlyThePlannedTotal) {
  for (const char* fields : {"", "type: 'Adam' test_iter: 2 test_interval: 1", "iter_size: 2 clip_gradients: 1",
                             "precision: 'fp16' snapshot_diff: true"}) {
    SCOPED_TRACE(fields);
    const caffe::SolverParameter settings = deep_solver(fields);
    Allocations allocations;
    {
      Solver solver(settings, {.log = false}, {}, std::make_unique<CountingBackend>(allocations, kPlenty));
      EXPECT_TRUE(solver.solve());
    }
    EXPECT_EQ(allocations.ever_bytes, planned_bytes(settings, {.log = false}));
    EXPECT_TRUE(allocations.live.empty());
  }
}

TEST(Solver, RefusesAJobThatCannotFitBeforeItAllocates) {
  Allocations allocations;
  EXPECT_THROW(Solver(deep_solver(""), {.log = false}, {}, std::make_unique<CountingBackend>(allocations, 100'000)),
               DoesNotFit);
  EXPECT_EQ(allocations.ever_bytes, 0);
}

TEST(Solver, FitsAJobToTheFreeMemoryAndKeepsThatBudgetForAResume) {
  const caffe::SolverParameter settings = deep_solver("");
  const int64_t by_default = planned_bytes(settings, {.log = false});
  Allocations allocations;
  Solver fitted(settings, {.log = false}, {}, std::make_unique<CountingBackend>(allocations, by_default));
  Solver plain(settings, {.log = false});
  fitted.solve();
  plain.solve();
  EXPECT_LT(allocations.ever_bytes, by_default);
  EXPECT_NEAR(fitted.smoothed_loss(), plain.smoothed_loss(), 1e-4);

  const Snapshot snapshot = capture_snapshot(fitted.training(), {0, RateSchedule(settings), LossWindow(1)});
  EXPECT_EQ(planned_bytes(settings, options_for_resuming({.log = false}, settings, snapshot)), allocations.ever_bytes);
}

TEST(Solver, LeavesTheHostRoomForASnapshot) {
  caffe::SolverParameter settings = parse_solver(R"(base_lr: 0.1 lr_policy: "fixed" net_param {
        layer { name: "w" type: "Parameter" top: "w" loss_weight: 1 parameter_param { shape { dim: 1000000 } } } })",
                                                 "solver");
  const int64_t free = planned_bytes(settings, {.log = false}) * 3 / 2;
  Allocations allocations;
  const auto start = [&] {
    Solver(settings, {.log = false}, {}, std::make_unique<CountingBackend>(allocations, free));
  };
  EXPECT_THROW(start(), DoesNotFit);
  settings.set_snapshot_after_train(false);
  EXPECT_NO_THROW(start());
}

// The loss is 3 w, for one weight that starts at 2.
StoredBlob weight_after_one_step(const std::string& fields) {
  const caffe::SolverParameter settings = parse_solver(fields + R"( base_lr: 0.1 lr_policy: "fixed" snapshot_diff: true
      net_param {
        layer { name: "x" type: "DummyData" top: "x" dummy_data_param { shape { dim: [1, 1] } data_filler { value: 3 } } }
        layer { name: "w" type: "InnerProduct" bottom: "x" top: "y" loss_weight: 1 param { lr_mult: 2 }
                inner_product_param { num_output: 1 bias_term: false weight_filler { value: 2 } } } })",
                                                       "solver");
  Solver solver(settings, {.log = false});
  solver.step(1);
  return capture_snapshot(solver.training(), {1, RateSchedule(settings), LossWindow(1)}).weights.layers[1].blobs[0];
}

TEST(Solver, ChangesAWeightAsItsRuleSays) {
  const struct {
    const char* why;
    const char* fields;
    float change;
  } cases[] = {
      {"rate times lr_mult times gradient", "", 0.6},
      {"Adam's first step is the rate, whatever the decay", "type: 'Adam' momentum: 0.9 weight_decay: 0.5", 0.2},
      {"AdamW decays beside the history", "type: 'AdamW' momentum: 0.9 weight_decay: 0.5", 0.4},
      {"clipping sees the sum, not the mean", "iter_size: 2 clip_gradients: 3", 0.3},
      {"the loss scale is taken out before clipping and decay", "precision: 'fp16' clip_gradients: 2 weight_decay: 1",
       0.8},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    const StoredBlob weight = weight_after_one_step(c.fields);
    EXPECT_NEAR(weight.data.at(0), 2 - c.change, 1e-5);
    EXPECT_NEAR(weight.diff.at(0), c.change, 1e-5);
  }
}

// The loss is 3 w + 4 f + 12 f, where f is frozen. Returns how far w moves, with a rate of 1 and clipping at 1.
float clipped_change(const std::string& first_use, const std::string& second_use) {
  const auto term = [](const char* name, int factor, const std::string& spec) {
    return fmt::format(R"(
        layer {{ name: "x{0}" type: "DummyData" top: "x{0}"
                 dummy_data_param {{ shape {{ dim: [1, 1] }} data_filler {{ value: {1} }} }} }}
        layer {{ name: "{0}" type: "InnerProduct" bottom: "x{0}" top: "{0}" loss_weight: 1 param {{ {2} }}
                 inner_product_param {{ num_output: 1 bias_term: false }} }})",
                       name, factor, spec);
  };
  const caffe::SolverParameter settings =
      parse_solver("base_lr: 1 lr_policy: 'fixed' clip_gradients: 1 net_param {" + term("w", 3, "") +
                       term("a", 4, "name: 'f' " + first_use) + term("b", 12, "name: 'f' " + second_use) + "}",
                   "solver");
  Solver solver(settings, {.log = false});
  solver.step(1);
  const Weights weights = capture_snapshot(solver.training(), {1, RateSchedule(settings), LossWindow(1)}).weights;
  EXPECT_EQ(weights.layers[3].blobs[0].data.at(0), 0);
  return -weights.layers[1].blobs[0].data.at(0);
}

TEST(Solver, ClipsByTheGradientOfEachTiedLayerThatIsNotFrozenItself) {
  EXPECT_NEAR(clipped_change("lr_mult: 0", "lr_mult: 0"), 1, 1e-6);
  EXPECT_NEAR(clipped_change("", "lr_mult: 0"), 3 / std::hypot(3, 4), 1e-6);
  EXPECT_NEAR(clipped_change("lr_mult: 0", ""), 3 / std::hypot(3, 12), 1e-6);
}

TEST(Solver, ClipsByTheGradientOfAFrozenRecurrentLayerThatRunsBackward) {
  const auto scale_after_one_step = [](const char* blocks) {
    const caffe::SolverParameter settings =
        parse_solver(fmt::format(R"(base_lr: 1 lr_policy: "fixed" clip_gradients: 0.01 random_seed: 1 net_param {{
        layer {{ name: "in" type: "DummyData" top: "x" top: "cont" dummy_data_param {{
                 shape {{ dim: [2, 1, 1] }} shape {{ dim: [2, 1] }} data_filler {{ value: 1 }} }} }}
        layer {{ name: "scale" type: "Scale" bottom: "x" top: "y" scale_param {{ num_axes: 0 }} }}
        layer {{ name: "lstm" type: "LSTM" bottom: "y" bottom: "cont" top: "h" loss_weight: 1 {0} {0} {0}
                 recurrent_param {{ num_output: 2 weight_filler {{ type: "xavier" }} }} }} }})",
                                 blocks),
                     "solver");
    Solver solver(settings, {.log = false});
    solver.step(1);
    return capture_snapshot(solver.training(), {1, RateSchedule(settings), LossWindow(1)}).weights.layers[1].blobs[0];
  };
  const float beside_frozen = scale_after_one_step("param { lr_mult: 0 }").data.at(0);
  EXPECT_NE(beside_frozen, 1);
  EXPECT_NEAR(beside_frozen, scale_after_one_step("").data.at(0), 1e-6);
}

TEST(NetRunner, ServesMoreShapesThanItsCacheHolds) {
  const caffe::NetParameter definition = parse_net(R"(
      layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 1 } } }
      layer { name: "sum" type: "Reduction" bottom: "x" top: "sum" })",
                                                   "net");
  Job job({.feed_inputs = true, .log = false}, {});
  NetRunner& runner = job.add_net(definition, job.net_options(/*training=*/false));
  const int sum = runner.net().find_blob("sum"), kind = runner.add_pass("forward", forward_pass({sum}));
  job.start();
  for (int pass = 0; pass < 200; ++pass) {
    const int length = pass % 100 + 1;
    runner.set_host_feed([&](int /*feeder*/) {
      Batch batch = {HostTensor({Shape{length}})};
      std::iota(batch[0].as<float>().begin(), batch[0].as<float>().end(), 1.F);
      return batch;
    });
    EXPECT_EQ(runner.start(kind).output(blob_output(sum)).at(0), length * (length + 1) / 2);
  }
}

}  // namespace
}  // namespace cortado
