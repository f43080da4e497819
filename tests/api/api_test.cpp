#include "cortado/api.h"

#include <gtest/gtest.h>

#include <functional>

#include "support/error_text.h"
#include "support/scratch_folder.h"

namespace cortado::api {
namespace {

using testing::is_refused;
using Floats = std::vector<float>;

// h = relu(x W' + b), y = 3 h.
const std::string kDeploy = R"(
    layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 2] } } }
    layer { name: "ip" type: "InnerProduct" bottom: "x" top: "h" inner_product_param { num_output: 2 } }
    layer { name: "relu" type: "ReLU" bottom: "h" top: "h" }
    layer { name: "out" type: "Power" bottom: "h" top: "y" power_param { scale: 3 } })";

const std::string kRegression = R"(
    layer { name: "in" type: "MemoryData" top: "x" top: "label"
            memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 } }
    layer { name: "ip" type: "InnerProduct" bottom: "x" top: "y"
            inner_product_param { num_output: 1 bias_term: false weight_filler { value: 1 } } }
    layer { name: "loss" type: "EuclideanLoss" bottom: "y" bottom: "label" top: "loss" })";

class Api : public ::testing::Test {
 protected:
  Api() { set_log(Log::kNothing); }

  Net load(const std::string& text, Phase phase = Phase::kTest) {
    return {folder_.write("net.prototxt", text), "", phase};
  }
  Net deploy() {
    Net net = load(kDeploy);
    net.set_weights("ip", {{{2, 2}, {1, 2, -3, 1}}, {{2}, {0.5F, 0}}});
    return net;
  }
  Solver regression(const std::string& fields = "", const std::string& state = "") {
    const std::string text = fmt::format(R"(net: "{}" base_lr: 0.01 lr_policy: "fixed" snapshot_prefix: "{}" {})",
                                         folder_.write("net.prototxt", kRegression), folder_.path("run"), fields);
    Solver solver(folder_.write("solver.prototxt", text), {}, state);
    give_records(solver.net());
    return solver;
  }
  static void give_records(Net& net) {
    net.set_input("x", {{6, 1, 1, 1}, {1, 2, 3, 4, 5, 6}});
    net.set_input("label", {{6}, {2, 4, 6, 8, 10, 12}});
  }

  testing::ScratchFolder folder_;
};

TEST_F(Api, RunsForwardOnInputsOfAnyBatchSize) {
  Net net = deploy();
  EXPECT_EQ(net.inputs(), std::vector<std::string>{"x"});
  EXPECT_EQ(net.outputs(), std::vector<std::string>{"y"});
  EXPECT_EQ(net.layers(), (std::vector<std::string>{"in", "ip", "relu", "out"}));
  EXPECT_EQ(net.shape("h"), (Shape{1, 2}));
  net.set_input("x", {{1, 2}, {1, 1}});
  net.forward();
  EXPECT_EQ(net.blob("y").values, (Floats{10.5F, 0}));

  net.keep("h");
  net.forward({{"x", {{2, 2}, {1, 1, 0, 2}}}});
  EXPECT_EQ(net.blob("h").shape, (Shape{2, 2}));
  EXPECT_EQ(net.blob("h").values, (Floats{3.5F, 0, 4.5F, 2}));
}

TEST_F(Api, CarriesAGivenGradientBack) {
  Net net = deploy();
  net.keep("h");
  net.forward({{"x", {{1, 2}, {1, 2}}}});
  for (int time = 0; time < 2; ++time) {
    net.backward({{"y", {{1, 2}, {1, 5}}}});
    EXPECT_EQ(net.gradient("h").values, (Floats{3, 0}));  // before the ReLU
    EXPECT_EQ(net.gradient("x").values, (Floats{3, 6}));
    EXPECT_EQ(net.weight_gradients("ip")[0].values, (Floats{3, 6, 0, 0}));
    EXPECT_EQ(net.weight_gradients("ip")[1].values, (Floats{3, 0}));
  }
}

TEST_F(Api, AWrittenBlobCutsOffTheLayersBeforeIt) {
  Net net = deploy();
  net.set_input("x", {{1, 2}, {1, 2}});
  net.forward({{"h", {{1, 2}, {7, -1}}}});
  EXPECT_EQ(net.blob("y").values, (Floats{21, -3}));
  net.backward({{"y", {{1, 2}, {1, 1}}}});
  EXPECT_EQ(net.gradient("x").values, (Floats{0, 0}));
  EXPECT_EQ(net.weight_gradients("ip")[0].values, Floats(4, 0));
  net.forward();
  EXPECT_EQ(net.blob("y").values, (Floats{16.5F, 0}));
}

TEST_F(Api, BackwardSeesTheRandomNumbersOfForward) {
  Net net = load(R"(layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 200 } } }
                    layer { name: "drop" type: "Dropout" bottom: "x" top: "y" })",
                 Phase::kTrain);
  const Tensor ones{{200}, Floats(200, 1)};
  net.forward({{"x", ones}});
  const Floats first = net.blob("y").values;
  net.forward();
  net.backward({{"y", ones}});
  EXPECT_NE(net.blob("y").values, first);
  EXPECT_EQ(net.gradient("x").values, net.blob("y").values);
}

TEST_F(Api, BackwardStartsFromTheCarryOfForwardAndLeavesTheNewOne) {
  const std::string text = R"(
      layer { name: "in" type: "Input" top: "x" top: "cont"
              input_param { shape { dim: [1, 1, 1] } shape { dim: [1, 1] } } }
      layer { name: "rnn" type: "RNN" bottom: "x" bottom: "cont" top: "y"
              recurrent_param { num_output: 1 weight_filler { value: 0.5 } } })";
  const auto second_output = [&](float x, Floats* gradient) {
    Net net = load(text);
    const Tensor one{{1, 1, 1}, {1}};
    net.forward({{"x", one}, {"cont", {{1, 1}, {1}}}});
    if (gradient != nullptr) net.backward({{"y", one}});
    net.forward({{"x", {{1, 1, 1}, {x}}}});
    if (gradient != nullptr) {
      net.backward({{"y", one}});
      *gradient = net.gradient("x").values;
    }
    return net.blob("y").values[0];
  };
  Floats gradient;
  EXPECT_EQ(second_output(1, &gradient), second_output(1, nullptr));
  EXPECT_NEAR(gradient[0], (second_output(1.01F, nullptr) - second_output(0.99F, nullptr)) / 0.02F, 1e-4);
}

TEST_F(Api, MemoryDataTakesItsBatchesInTurn) {
  Net net = load(kRegression);
  net.keep("x");
  give_records(net);
  for (const Floats& expected : {Floats{1, 2}, Floats{3, 4}, Floats{5, 6}, Floats{1, 2}}) {
    const float loss = net.forward();
    EXPECT_EQ(net.blob("x").values, expected);
    EXPECT_FLOAT_EQ(loss, (expected[0] * expected[0] + expected[1] * expected[1]) / 4);
  }
  net.backward();
  EXPECT_FLOAT_EQ(net.weight_gradients("ip")[0].values[0], -2.5F);
  give_records(net);
  net.forward();
  EXPECT_EQ(net.blob("x").values, (Floats{1, 2}));
}

TEST_F(Api, SavesAndLoadsWeights) {
  for (const char* name : {"w.caffemodel", "w.caffemodel.h5"}) {
    deploy().save_weights(folder_.path(name));
    EXPECT_EQ(Net(folder_.path("net.prototxt"), folder_.path(name)).weights("ip")[0].values, (Floats{1, 2, -3, 1}));
    Net later = load(kDeploy);
    later.load_weights(folder_.path(name));
    EXPECT_EQ(later.weights("ip")[1].values, (Floats{0.5F, 0}));
  }
}

TEST_F(Api, WeightsThatDoNotFitChangeNothing) {
  const auto with_head = [](int outputs) {
    return kDeploy + fmt::format(R"(layer {{ name: "head" type: "InnerProduct" bottom: "y" top: "z"
                                             inner_product_param {{ num_output: {} }} }})",
                                 outputs);
  };
  load(with_head(3)).save_weights(folder_.path("w.caffemodel"));
  Net net = load(with_head(4));
  net.set_weights("ip", deploy().weights("ip"));
  EXPECT_TRUE(is_refused([&] { net.load_weights(folder_.path("w.caffemodel")); }, {"head"}));
  EXPECT_EQ(net.weights("ip")[0].values, (Floats{1, 2, -3, 1}));
}

TEST_F(Api, ASolverStepsAndSharesItsWeightsWithItsTestNet) {
  Solver solver = regression("max_iter: 60 test_iter: 1 test_interval: 30");
  EXPECT_TRUE(is_refused([&] { solver.step(); }, {"'x' of the TEST net is not set"}));
  give_records(solver.test_net());
  solver.step();
  EXPECT_EQ(solver.iteration(), 1);
  EXPECT_FLOAT_EQ(solver.loss(), 1.25F);
  EXPECT_FLOAT_EQ(solver.test_net().weights("ip")[0].values[0], 1.025F);
  solver.solve();
  EXPECT_EQ(solver.iteration(), 60);
  EXPECT_NEAR(solver.net().weights("ip")[0].values[0], 2, 1e-3);
  EXPECT_LT(solver.test_net().forward(), 1e-4);
}

TEST_F(Api, AResumedSolverGoesOnAtItsRecord) {
  Solver unbroken = regression("max_iter: 9 momentum: 0.5");
  unbroken.step(4);
  unbroken.snapshot();
  unbroken.step(3);
  Solver resumed = regression("max_iter: 9 momentum: 0.5", folder_.path("run_iter_4.solverstate"));
  resumed.step(3);
  EXPECT_EQ(resumed.iteration(), 7);
  EXPECT_EQ(resumed.net().weights("ip")[0].values, unbroken.net().weights("ip")[0].values);
}

TEST_F(Api, AStepWithABadLabelDoesNotCount) {
  const std::string net = folder_.write("net.prototxt", R"(
      layer { name: "in" type: "MemoryData" top: "x" top: "label"
              memory_data_param { batch_size: 1 channels: 1 height: 1 width: 1 } }
      layer { name: "ip" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 2 } }
      layer { name: "loss" type: "SoftmaxWithLoss" bottom: "y" bottom: "label" top: "loss" })");
  const std::string settings = folder_.write(
      "solver.prototxt", fmt::format(R"(net: "{}" base_lr: 0.1 momentum: 0.9 lr_policy: "fixed" iter_size: 5)", net));
  const auto step = [](Solver& solver, const Floats& labels) {
    solver.net().set_input("x", {{5, 1, 1, 1}, {1, 2, 3, 4, 5}});
    solver.net().set_input("label", {{5}, labels});
    solver.step();
  };
  const Floats good = {0, 1, 1, 0, 1};
  Solver unbroken(settings), broken(settings);
  step(unbroken, good);
  step(broken, good);
  EXPECT_TRUE(is_refused([&] { step(broken, {7, 0, 0, 0, 0}); }, {"label 7"}));
  EXPECT_EQ(broken.iteration(), 1);
  step(unbroken, good);
  step(broken, good);
  EXPECT_EQ(broken.net().weights("ip")[0].values, unbroken.net().weights("ip")[0].values);
  EXPECT_EQ(broken.loss(), unbroken.loss());
}

TEST_F(Api, RefusesMistakesAndGoesOnWorking) {
  Net net = deploy();
  const Tensor pair{{1, 2}, {1, 1}}, triple{{1, 3}, {1, 1, 1}};
  const auto after_forward = [&]() -> Net& {
    net.forward({{"x", pair}});
    return net;
  };
  const std::pair<std::function<void()>, const char*> cases[] = {
      {[&] { net.forward(); }, "'x' of the TEST net is not set"},
      {[&] { net.blob("y"); }, "no forward pass"},
      {[&] { net.backward(); }, "no forward pass"},
      {[&] { net.set_input("z", pair); }, "no input 'z'"},
      {[&] {
         net.set_input("x", {{1, 2}, {1}});
       },
       "1x2, but with 1 values"},
      {[&] {
         net.set_input("x", {{0, 2}, {}});
       },
       "at least 1"},
      {[&] {
         net.forward({{"x", triple}});
       },
       "layer 'ip'"},
      {[&] {
         net.forward({{"x", pair}, {"h", triple}});
       },
       "'h' is given as 1x3, but is 1x2"},
      {[&] { net.keep("g"); }, "no blob 'g'"},
      {[&] { after_forward().blob("h"); }, "keep(\"h\")"},
      {[&] { after_forward().backward(); }, "no loss"},
      {[&] {
         after_forward().backward({{"y", triple}});
       },
       "the gradient of 'y' is given as 1x3"},
      {[&] { after_forward().weight_gradients("ip"); }, "no backward pass"},
      {[&] {
         after_forward().set_weights("ip", net.weights("ip")), net.backward({{"y", pair}});
       },
       "have changed"},
      {[&] { net.weights("rleu"); }, "did you mean 'relu'"},
      {[&] { net.set_weights("ip", {pair}); }, "has 2 weight blobs"},
      {[&] {
         net.set_weights("ip", {pair, pair});
       },
       "is 2x2, but is given as 1x2"},
      {[&] { net.load_weights(folder_.path("none.caffemodel")); }, "none.caffemodel"},
      {[&] { Net(folder_.path("net.prototxt"), "", Phase::kTest, {.gpu = "0,1"}); }, "one device"},
      {[&] {
         load(kRegression).set_input("x", {{3, 1, 1, 1}, {1, 2, 3}});
       },
       "multiple of the batch size"},
      {[&] { load(kRegression).set_input("x", pair); }, "takes Nx1x1x1"},
      {[&] {
         regression().net().forward({{"label", {{2}, {1, 2}}}});
       },
       "6 records of data, but 2 labels"},
      {[&] { regression().test_net(); }, "0 test nets"},
      {[&] { regression().step(-1); }, "-1 iterations"},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused(c.first, {c.second})) << c.second;
  EXPECT_EQ(after_forward().blob("y").values, (Floats{10.5F, 0}));
}

}  // namespace
}  // namespace cortado::api
