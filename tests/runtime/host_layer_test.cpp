// Host layers in every kind of pass, on every device.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "formats/prototxt/prototxt.h"
#include "host_layers.h"
#include "job/inspection.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "measure/gradient_check.h"
#include "memory/ledger.h"
#include "proto/caffe.pb.h"
#include "solver/solver.h"
#include "support/error_text.h"
#include "support/small_nets.h"

namespace cortado {
namespace {

using testing::is_refused;
using Floats = std::vector<float>;

JobOptions options_for(const TestDevice& device) {
  JobOptions options{.seed = 5, .log = false};
  if (device.target.gpu) options.gpus = {0};
  return options;
}

std::string product(const std::string& name, const std::string& bottom, int outputs, const std::string& more = "") {
  return fmt::format(
      "layer {{ name: '{0}' type: 'InnerProduct' bottom: '{1}' top: '{0}' {3} "
      "inner_product_param {{ num_output: {2} weight_filler {{ type: 'xavier' }} }} }}\n",
      name, bottom, outputs, more);
}

std::string loss(const std::string& type, const std::string& bottom, const std::string& target = "target") {
  return fmt::format("layer {{ name: 'loss' type: '{}' bottom: ['{}', '{}'] top: 'loss' }}\n", type, bottom, target);
}

const std::string kData = R"(layer { name: 'in' type: 'DummyData' top: ['x', 'target'] dummy_data_param {
    shape { dim: [8, 4] } shape { dim: [8, 4] } data_filler { type: 'gaussian' } } })";

// Weights and running statistics that are shared across the place of `middle`.
std::string sandwich(const std::string& middle, const std::string& loss_type = "EuclideanLoss") {
  const std::string tied = "param { name: 'w' }";
  const auto normalize = [](const std::string& blob) {
    return fmt::format(
        "layer {{ name: 'norm_{0}' type: 'BatchNorm' bottom: '{0}' top: '{0}' "
        "param {{ name: 'm' }} param {{ name: 'v' }} param {{ name: 'n' }} }}\n",
        blob);
  };
  return kData + product("a", "x", 4, tied) + normalize("a") + in_place("TanH", "a", "tanh") + middle +
         product("b", "a", 4, tied) + normalize("b") + in_place("Dropout", "b", "drop") + product("c", "b", 4) +
         loss(loss_type, "c");
}

std::unique_ptr<Solver> solver_for(const std::string& net, const std::string& fields, const TestDevice& device) {
  const std::string text = fmt::format(
      "base_lr: 0.05 lr_policy: 'fixed' momentum: 0.9 weight_decay: 0.01 max_iter: 100 snapshot_after_train: false {} "
      "{} "
      "net_param {{ {} }}",
      fields, fields.find("precision") == std::string::npos ? "precision: 'fp32'" : "", net);
  return std::make_unique<Solver>(parse_solver(text, "solver.prototxt"), options_for(device));
}

// All parameters in a row.
Floats weights_of(Solver& solver) {
  Floats all;
  for (const Parameter& param : solver.training().train().runner->net().params()) {
    for (const float value : solver.training().job().engine().read_state(param.key)) all.push_back(value);
  }
  return all;
}

Floats train(const std::string& net, const std::string& fields, const TestDevice& device, int steps = 4) {
  const auto solver = solver_for(net, fields, device);
  solver->step(steps);
  return weights_of(*solver);
}

void expect_near(const Floats& actual, const Floats& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], tolerance) << "element " << i;
}

TEST(HostLayer, TrainsAsTheNetWithoutIt) {
  const struct {
    const char* fields;
    int forwards, backwards;
    double tolerance = 2e-5;
  } cases[] = {
      {"", 4, 4},
      {"iter_size: 3", 12, 12},
      {"clip_gradients: 0.5", 4, 4},
      {"debug_info: true display: 2", 4, 4},
      {"test_iter: 2 test_interval: 2", 8, 4},
      {"precision: 'fp16' iter_size: 2", 8, 8, 1e-2},
  };
  for (const TestDevice& device : test_devices()) {
    for (const auto& c : cases) {
      SCOPED_TRACE(device.name + ": " + c.fields);
      const HostLog& log = fresh_host_log();
      const Floats expected = train(sandwich(""), c.fields, device);
      expect_near(train(sandwich(in_place("HostIdentity", "a"), "HostSquares"), c.fields, device), expected,
                  c.tolerance);
      EXPECT_EQ(log.count("forward"), c.forwards);
      EXPECT_EQ(log.count("backward"), c.backwards);
    }
  }
}

TEST(HostLayer, IsCalledInCaffesOrder) {
  const HostLog& log = fresh_host_log();
  train(kData + in_place("HostIdentity", "x", "first") + product("a", "x", 4) + loss("EuclideanLoss", "a") +
            in_place("HostIdentity", "a", "unread"),
        "", test_devices()[0], 1);
  // No gradient has to pass through either.
  EXPECT_EQ(log.calls, (std::vector<std::string>{"set_up", "reshape", "set_up", "reshape", "reshape", "forward",
                                                 "reshape", "forward"}));
}

TEST(HostLayer, HasWeightsThatTrain) {
  fresh_host_log();
  const std::string scale =
      "layer { name: 'host' type: 'Scale' bottom: 'a' top: 'a' scale_param { num_axes: 0 filler { value: 1.5 } } }";
  const auto net = [](const std::string& middle) {
    return kData + product("a", "x", 4) + middle + product("b", "a", 4) + loss("EuclideanLoss", "b");
  };
  for (const TestDevice& device : test_devices()) {
    expect_near(train(net(in_place("HostGain", "a")), "", device), train(net(scale), "", device), 2e-5);
  }
}

TEST(HostLayer, PassesOnACarry) {
  fresh_host_log();
  const auto net = [](const std::string& middle) {
    return R"(layer { name: 'in' type: 'DummyData' top: ['x', 'cont', 'target'] dummy_data_param {
        shape { dim: [3, 2, 4] } shape { dim: [3, 2] } shape { dim: [3, 2, 2] }
        data_filler { type: 'gaussian' } data_filler { value: 1 } data_filler { type: 'gaussian' } } })" +
           middle + R"(layer { name: 'rnn' type: 'LSTM' bottom: ['x', 'cont'] top: 'y'
                               recurrent_param { num_output: 2 weight_filler { type: 'gaussian' } } })" +
           loss("EuclideanLoss", "y");
  };
  for (const TestDevice& device : test_devices()) {
    const std::string twice = in_place("HostIdentity", "x") + in_place("HostIdentity", "cont", "again");
    expect_near(train(net(twice), "", device), train(net(""), "", device), 2e-5);
  }
}

TEST(HostLayer, GivesDataOfChangingShapes) {
  const std::string net = "layer { name: 'in' type: 'HostRows' top: ['x', 'target'] }" +
                          product("a", "x", 1, "param { decay_mult: 0 }") + in_place("HostIdentity", "a") +
                          loss("HostSquares", "a");
  for (const TestDevice& device : test_devices()) {
    fresh_host_log();
    expect_near(train(net, "", device, 200), {1, 1, 1, 0}, 1e-2);
  }
}

TEST(HostLayer, ThatGivesDataRefusesAnotherBatchSize) {
  fresh_host_log();
  const std::string net = "layer { name: 'in' type: 'HostRows' top: ['x', 'target'] }";
  EXPECT_TRUE(is_refused([&] { net_from(net, {.batch_size = 9}); }, {"layer 'in'", "--batch_size cannot change"}));
}

TEST(HostLayer, AnExceptionChangesNoWeightAndTheRunGoesOn) {
  for (const TestDevice& device : test_devices()) {
    HostLog& log = fresh_host_log();
    const auto solver = solver_for(sandwich(in_place("HostIdentity", "a")), "", device);
    solver->step(1);
    const Floats before = weights_of(*solver);
    log.after_forward = [](HostPass&) { throw std::runtime_error("out of luck"); };
    EXPECT_TRUE(is_refused([&] { solver->step(1); }, {"layer 'host'", "out of luck"}));
    log.after_forward = [](HostPass& pass) { pass.tops[0].reshape({8, 5}); };
    EXPECT_TRUE(is_refused([&] { solver->step(1); }, {"layer 'b'", "needs weights of 4x5"}));
    log.after_forward = [](HostPass& pass) { pass.tops[0].reshape({0, 4}); };
    EXPECT_TRUE(is_refused([&] { solver->step(1); }, {"layer 'loss'", "an axis of size 0"}));
    log.after_forward = [](HostPass& pass) { pass.tops.clear(); };
    EXPECT_TRUE(is_refused([&] { solver->step(1); }, {"layer 'host'", "removed a bottom or a top"}));
    log.after_forward = [&](HostPass&) { solver->step(1); };
    EXPECT_TRUE(is_refused([&] { solver->step(1); }, {"from within a host layer"}));
    EXPECT_EQ(weights_of(*solver), before);
    log.after_forward = nullptr;
    solver->step(1);
    EXPECT_NE(weights_of(*solver), before);
  }
}

TEST(HostLayer, MustHaveABackwardWhereAGradientPasses) {
  fresh_host_log();
  EXPECT_TRUE(is_refused([] { train(sandwich(in_place("HostOneWay", "a")), "", test_devices()[0]); },
                         {"layer 'host'", "has no backward"}));
}

TEST(HostLayer, IsBlamedForADivergence) {
  for (const TestDevice& device : test_devices()) {
    HostLog& log = fresh_host_log();
    // Only once, so a search that ran the layer again would find nothing.
    log.after_forward = [&](HostPass& pass) {
      if (log.count("forward") == 3) pass.tops[0].data()[0] = std::numeric_limits<float>::quiet_NaN();
    };
    const std::string net = kData + product("a", "x", 4) + in_place("HostIdentity", "a") + loss("EuclideanLoss", "a");
    EXPECT_TRUE(is_refused([&] { train(net, "", device, 9); }, {"iteration 2", "'a' of layer 'host'"}));
  }
}

TEST(HostLayer, ABadLabelAfterItHoldsTheWeights) {
  for (const TestDevice& device : test_devices()) {
    HostLog& log = fresh_host_log();
    const std::string labels =
        "layer { name: 'l' type: 'DummyData' top: 'label' dummy_data_param { shape { dim: 8 } } }";
    const auto solver = solver_for(kData + labels + product("a", "x", 4) + in_place("HostIdentity", "label") +
                                       loss("SoftmaxWithLoss", "a", "label"),
                                   "", device);
    const Floats before = weights_of(*solver);
    log.after_forward = [](HostPass& pass) { pass.tops[0].data()[0] = 7; };
    EXPECT_TRUE(is_refused([&] { solver->step(1); }, {"layer 'loss'", "label 7"}));
    EXPECT_EQ(weights_of(*solver), before);
  }
}

TEST(HostLayer, HasItsGradientsChecked) {
  fresh_host_log();
  for (const TestDevice& device : test_devices()) {
    std::string found;
    check_gradients(parse_net(kData + in_place("HostGain", "x") + loss("HostSquares", "x"), "net"),
                    {.training = true, .seed = 1, .log = false}, *device.backend, {.target = device.target},
                    [&](const GradientFinding& finding) {
                      found += !finding.has_gradient ? '-' : finding.failed > 0 ? 'x' : finding.agreed > 0 ? '+' : '?';
                    });
    EXPECT_EQ(found, "++x-");  // that loss ignores its weight
  }
}

TEST(HostLayer, IsPlannedInspectedAndTimedWithTheLayersAfterIt) {
  for (const TestDevice& device : test_devices()) {
    const HostLog& log = fresh_host_log();
    const caffe::NetParameter definition = parse_net(sandwich(in_place("HostIdentity", "a"), "HostSquares"), "net");
    Job job(options_for(device), device.target);
    NetRunner& runner = job.add_net(definition, job.net_options(/*training=*/true));
    const int gradient = runner.add_pass("gradient", gradient_pass());
    const int inspecting = runner.add_pass("inspect", inspecting_pass(/*backward=*/true));
    const JobPlan plan = job.plan();
    ASSERT_EQ(plan.plans.size(), 6);
    EXPECT_EQ(plan.plans[1].program.name, "train/gradient/from host");
    EXPECT_EQ(ledger_of(plan).total_bytes(), plan.total_bytes());
    job.start();
    initialize_weights(job, {});

    const Feed feed = runner.next_feed();
    const Inspection seen = inspect(runner, inspecting, feed);
    for (size_t blob = 2; blob < seen.blobs.size(); ++blob) {
      EXPECT_GT(seen.blobs[blob].absolute_sum, 0) << blob;
      EXPECT_GT(seen.blob_gradients[blob].absolute_sum, 0) << blob;
    }
    const Profile profile = runner.profile(gradient, feed, {}, 2);
    std::set<std::pair<std::string, Stage>> timed;
    for (size_t at = 0; at < profile.timings.size(); ++at) {
      const Op& op = profile.program.ops.at(at);
      if (profile.timings[at].milliseconds > 0) timed.emplace(profile.program.layer_name(op.layer), op.stage);
    }
    for (const char* layer : {"a", "host", "c", "loss"}) {
      EXPECT_TRUE(timed.contains({layer, Stage::kForward}) && timed.contains({layer, Stage::kBackward})) << layer;
    }
    EXPECT_EQ(log.count("forward"), 1);
    EXPECT_EQ(job.engine().allocated_bytes(), plan.total_bytes());
  }
}

const std::string kFilter = R"(
    layer { name: 'coin' type: 'DummyData' top: 'coin' dummy_data_param { shape { dim: 8 } data_filler { type: 'uniform' } } }
    layer { name: 'toss' type: 'Threshold' bottom: 'coin' top: 'keep' threshold_param { threshold: 0.2 } }
    layer { name: 'count' type: 'Counted' bottom: 'keep' top: 'keep' }
    layer { name: 'filter' type: 'Filter' bottom: ['a', 'target', 'keep'] top: ['kept', 'kept_target'] })";

TEST(Filter, RunsTheLayersBeforeItOnce) {
  for (const TestDevice& device : test_devices()) {
    const HostLog& log = fresh_host_log();
    const auto solver =
        solver_for(kData + product("a", "x", 4) + kFilter + loss("EuclideanLoss", "kept", "kept_target"), "", device);
    const int64_t planned = solver->training().job().engine().allocated_bytes();
    solver->step(20);
    EXPECT_EQ(log.kernel_runs, 20);
    EXPECT_EQ(solver->training().job().engine().allocated_bytes(), planned);
  }
}

TEST(Filter, HasItsGradientsCheckedWhenItDropsRows) {
  fresh_host_log();
  std::string net = kData + product("a", "x", 4) + kFilter;
  net.replace(net.find("threshold: 0.2"), 14, "threshold: 0.5");
  for (const TestDevice& device : test_devices()) {
    std::string found;
    check_gradients(parse_net(net, "net"), {.training = true, .seed = 1, .log = false}, *device.backend,
                    {.target = device.target, .samples = 32}, [&](const GradientFinding& finding) {
                      if (finding.layer != "filter") return;
                      found += !finding.has_gradient ? '-' : finding.agreed == 32 ? '+' : 'x';
                    });
    EXPECT_EQ(found, "++-");
  }
}

// The tail is larger at every pass, and there are more shapes than the cache holds.
TEST(HostLayer, MayOutgrowItsPlan) {
  const caffe::NetParameter definition = parse_net(R"(
      layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { shape { dim: 1 } data_filler { value: 2 } } }
      layer { name: 'grow' type: 'HostIdentity' bottom: 'x' top: 'y' }
      layer { name: 'twice' type: 'Power' bottom: 'y' top: 'y' power_param { scale: 2 } }
      layer { name: 'again' type: 'HostOneWay' bottom: 'y' top: 'y' }
      layer { name: 'sum' type: 'Reduction' bottom: 'y' top: 'sum' }
      layer { name: 'flat' type: 'Reshape' bottom: 'sum' top: 'flat' reshape_param { shape { dim: 1 } } }
      layer { name: 'both' type: 'Eltwise' bottom: ['flat', 'x'] top: 'both' })",
                                                   "net");
  for (const TestDevice& device : test_devices()) {
    for (const int64_t budget : {0, 200'000}) {
      HostLog& log = fresh_host_log();
      int64_t length = 0;
      log.after_forward = [&](HostPass& pass) {
        pass.tops[0].reshape({length});
        std::ranges::fill(pass.tops[0].data(), 1);
      };
      JobOptions options = options_for(device);
      options.memory_budget = budget;
      Job job(options, device.target);
      NetRunner& runner = job.add_net(definition, job.net_options(/*training=*/false));
      const int both = runner.net().find_blob("both"), kind = runner.add_pass("forward", forward_pass({both}));
      job.start();
      for (int pass = 0; pass < 80; ++pass) {
        length = 1 + pass % 40 * 100;
        EXPECT_EQ(runner.start(kind).output(blob_output(both)).at(0), 2 * length + 2);
      }
      if (budget == 0) continue;
      length = budget / 4;
      EXPECT_TRUE(is_refused([&] { runner.start(kind); }, {"the budget is"}));
      EXPECT_LE(job.engine().allocated_bytes(), budget);
    }
  }
}

}  // namespace
}  // namespace cortado
