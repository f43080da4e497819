#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/backend.h"
#include "formats/prototxt/prototxt.h"
#include "job/job.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "memory/ledger.h"
#include "proto/caffe.pb.h"
#include "runtime/engine.h"

namespace cortado {
namespace {

std::string layer(const std::string& name, const char* type, const std::string& bottom, const std::string& more = "") {
  return fmt::format("layer {{ name: '{0}' type: '{1}' bottom: '{2}' top: '{0}' {3} }}\n", name, type, bottom, more);
}

std::string convolution(const std::string& name, const std::string& bottom, int outputs) {
  constexpr const char* kOptions = "kernel_size: 3 pad: 1 weight_filler { type: 'msra' }";
  return layer(name, "Convolution", bottom,
               fmt::format("convolution_param {{ num_output: {} {} }}", outputs, kOptions));
}

std::string with_data_and_loss(int batch, int side, const std::string& body, const std::string& last) {
  return fmt::format(
             "layer {{ name: 'data' type: 'DummyData' top: 'data' top: 'label' dummy_data_param {{"
             " shape {{ dim: [{0}, 3, {1}, {1}] }} shape {{ dim: {0} }} data_filler {{ type: 'gaussian' }}"
             " data_filler {{ }} }} }}\n",
             batch, side) +
         body +
         layer("fc", "InnerProduct", last, "inner_product_param { num_output: 10 weight_filler { type: 'msra' } }") +
         layer("loss", "SoftmaxWithLoss", "fc", "bottom: 'label'");
}

// Its second convolution changes its method, and the size of its workspace, with the batch.
std::string plain_net(int batch) {
  constexpr const char* kHalve = "pooling_param { kernel_size: 2 stride: 2 }";
  return with_data_and_loss(batch, 32,
                            convolution("conv1", "data", 32) + layer("relu1", "ReLU", "conv1") +
                                layer("pool1", "Pooling", "relu1", kHalve) + convolution("conv2", "pool1", 128) +
                                layer("relu2", "ReLU", "conv2") + layer("pool2", "Pooling", "relu2", kHalve),
                            "pool2");
}

std::string residual_net(int batch) {
  std::string body = convolution("x0", "data", 32);
  for (int i = 0; i < 3; ++i) {
    const std::string x = fmt::format("x{}", i);
    body += layer(x + "_bn", "BatchNorm", x) + layer(x + "_tanh", "TanH", x + "_bn") +
            convolution(x + "_conv", x + "_tanh", 32) +
            layer(fmt::format("x{}", i + 1), "Eltwise", x, fmt::format("bottom: '{}_conv'", x));
  }
  return with_data_and_loss(batch, 16, body, "x3");
}

std::unique_ptr<Job> job_of(const std::string& net, bool gpu, int64_t budget = 0) {
  auto job = std::make_unique<Job>(JobOptions{.memory_budget = budget, .seed = 1, .log = false}, Target{.gpu = gpu});
  job->add_net(parse_net(net, "net"), job->net_options(/*training=*/true)).add_pass("gradient", gradient_pass());
  return job;
}

TEST(Budget, ALargerBatchNeverNeedsLess) {
  for (const auto net : {plain_net, residual_net}) {
    for (const bool gpu : {false, true}) {
      int64_t before = 0;
      for (int batch = 1; batch <= 20; ++batch) {
        const int64_t least = job_of(net(batch), gpu)->smallest_plan().total_bytes();
        EXPECT_GE(least, before) << "batch " << batch << (gpu ? " on a GPU" : " on the CPU");
        before = least;
      }
    }
  }
}

TEST(Budget, EveryBudgetFromTheLeastOnIsMetAndNoOther) {
  for (const auto net : {plain_net, residual_net}) {
    for (const bool gpu : {false, true}) {
      const auto job = job_of(net(64), gpu);
      const int64_t least = job->smallest_plan().total_bytes(), most = job->plan().total_bytes();
      ASSERT_LT(least, most);
      for (const int64_t budget : {least / 2, least - 1}) EXPECT_EQ(job->plan_within(budget).total_bytes(), least);
      for (int64_t budget = least; budget < most; budget += (most - least) / 8 + 1) {
        const JobPlan plan = job->plan_within(budget);
        EXPECT_LE(plan.total_bytes(), budget);
        EXPECT_EQ(ledger_of(plan).total_bytes(), plan.total_bytes());
      }
      EXPECT_EQ(to_string(job->plan_within(most).plans[0].program), to_string(job->plan().plans[0].program));
    }
  }
}

TEST(Budget, TheSmallestPlanGivesTheSameGradients) {
  const auto first_gradient = [](const std::string& net, int64_t budget) {
    const auto job = job_of(net, /*gpu=*/false, budget);
    job->start();
    initialize_weights(*job, {});
    NetRunner& runner = *job->runners()[0];
    runner.start(0).finish();
    return job->engine().read_state(gradient_key(runner.net().params()[0]));
  };
  for (const std::string& net : {plain_net(1), plain_net(9), residual_net(1), residual_net(12)}) {
    const std::vector<float> usual = first_gradient(net, 0);
    const std::vector<float> lean = first_gradient(net, job_of(net, /*gpu=*/false)->smallest_plan().total_bytes());
    ASSERT_EQ(lean.size(), usual.size());
    const float largest = std::ranges::max(usual);
    ASSERT_GT(largest, 0);
    for (size_t i = 0; i < usual.size(); ++i) ASSERT_NEAR(lean[i], usual[i], 1e-3 * largest);
  }
}

}  // namespace
}  // namespace cortado
