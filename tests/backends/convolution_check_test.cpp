#include "backends/convolution_check.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/tasks.h"
#include "backends/forwarding_backend.h"
#include "backends/trial.h"
#include "runtime/engine.h"

// The tuner's check of a GPU's Programs, with the plain kernel for a candidate.
namespace cortado::op_table {
namespace {

using Visit = std::function<void(const BoundPlan&, const Op&, const cpu::Task&)>;

class ConvolutionVisitor final : public ForwardingBackend {
 public:
  ConvolutionVisitor(Backend& cpu, Visit visit) : ForwardingBackend(cpu), visit_(std::move(visit)) {}

  std::unique_ptr<Executable> load(const BoundPlan& bound, bool /*tune*/) override {
    for (const Op& op : bound.program().ops) {
      const auto* convolution = op.as<ConvolutionOp>();
      if (convolution != nullptr) visit_(bound, op, cpu::prepare_plain_convolution(*convolution, {bound, op, {}}));
    }
    return cpu::make_executable({});
  }

 private:
  Visit visit_;
};

void visit_convolutions(Builder& builder, const Visit& visit) {
  const std::unique_ptr<Backend> cpu = make_cpu_backend();
  ConvolutionVisitor visitor(*cpu, visit);
  std::vector<Program> programs;
  programs.push_back(std::move(builder).finish());
  Engine(visitor, plan_job(std::move(programs))).prepare(0);
}

void copy_on_host(std::byte* to, const std::byte* from, size_t bytes) { std::memcpy(to, from, bytes); }

TEST(ConvolutionCheck, PassesARightKernelAndFailsWrongOnes) {
  int convolutions = 0, zeros_noticed = 0;
  const Visit visit = [&](const BoundPlan& bound, const Op& op, const cpu::Task& right) {
    SCOPED_TRACE(op_name(op));
    const ConvolutionCheck check(bound, op, copy_on_host);
    EXPECT_EQ(check.fault_of(right.run), "");
    EXPECT_NE(check.fault_of([] {}), "");
    const View& result = op.outputs[0];
    const auto write_zeros = [&] { std::memset(bound.address(result), 0, bound.program().bytes_of(result)); };
    zeros_noticed += check.fault_of(write_zeros).empty() ? 0 : 1;
    ++convolutions;
  };
  std::vector<Case> cases = convolution_cases();
  for (size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(cases[i].name);
    constexpr Precision kPrecisions[] = {Precision::kTf32, Precision::kBf16, Precision::kFp16};
    Trial trial({.gpu = true, .precision = kPrecisions[i % 3]}, cases[i].memo);
    cases[i].build(trial);
    visit_convolutions(trial.builder, visit);
  }
  EXPECT_GT(convolutions, 50);
  // In a few, all that is sampled lies between the taps of a large stride.
  EXPECT_GE(zeros_noticed, convolutions * 95 / 100);
}

TEST(ConvolutionCheck, NoticesThatALongSumLacksItsLastTerm) {
  Builder builder("test", {.gpu = true, .precision = Precision::kTf32});
  const Shape shape{8, 8, 55, 55};
  builder.output("dw", convolution_weight_gradient(builder.input("x", {shape, DType::kF32, true}),
                                                   builder.input("dy", {shape, DType::kF32, true}), {8, 8, 1, 1},
                                                   {.stride = {1, 1}, .pad = {0, 0}, .dilation = {1, 1}}));
  int visits = 0;
  visit_convolutions(builder, [&](const BoundPlan& bound, const Op& op, const cpu::Task& right) {
    const ConvolutionCheck check(bound, op, copy_on_host);
    EXPECT_EQ(check.fault_of(right.run), "");
    std::fill_n(reinterpret_cast<float*>(bound.address(op.inputs[0])) + shape.count() - 8, 8, 0.F);
    EXPECT_NE(check.fault_of(right.run), "");
    ++visits;
  });
  EXPECT_EQ(visits, 1);
}

TEST(ConvolutionCheck, GivesTheWeightsBack) {
  Builder builder("test", {.gpu = true, .precision = Precision::kTf32});
  const Value x = builder.input("x", {{2, 8, 3, 3}, DType::kF32, true});
  const Value weights = builder.state("w", {8, 8, 1, 1}, StateRole::kWeights);
  builder.output("y", convolution(x, weights, {.stride = {2, 2}, .pad = {1, 1}, .dilation = {1, 1}}));
  int visits = 0;
  visit_convolutions(builder, [&](const BoundPlan& bound, const Op& op, const cpu::Task& /*right*/) {
    ASSERT_FALSE(bound.program().buffers[op.inputs[1].buffer].in_arena());
    const std::span<float> values(reinterpret_cast<float*>(bound.address(op.inputs[1])), 64);
    std::iota(values.begin(), values.end(), 2.0F);
    const std::vector<float> before(values.begin(), values.end());
    const ConvolutionCheck check(bound, op, copy_on_host);
    EXPECT_FALSE(std::ranges::equal(values, before));
    check.restore_state();
    EXPECT_TRUE(std::ranges::equal(values, before));
    ++visits;
  });
  EXPECT_EQ(visits, 1);
}

}  // namespace
}  // namespace cortado::op_table
