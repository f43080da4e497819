#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "backends/cpu/host.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/simd.h"
#include "backends/guarded_run.h"
#include "backends/reference.h"
#include "base/random.h"
#include "cortado/error.h"
#include "kernels/pointwise.h"
#include "memory/cpu_workspace.h"
#include "runtime/engine.h"
#include "support/scratch_folder.h"

namespace cortado {
namespace {

int64_t count_kernels(Engine& engine, const std::string& prefix) {
  const std::vector<OpTiming> timings = engine.profile(0, {}, 0);
  return std::count_if(timings.begin(), timings.end(),
                       [&](const OpTiming& op) { return op.kernel.starts_with(prefix); });
}

TEST(HostMemory, IsTheLeastThatAnyLimitAllows) {
  using Files = std::vector<std::pair<const char*, const char*>>;
  const struct {
    const char* why;
    Files files;
    int64_t total, free;
  } cases[] = {
      {"no control group", {}, 1024000, 512000},
      {"no limit", {{"proc/self/cgroup", "0::/a\n"}, {"sys/fs/cgroup/a/memory.max", "max\n"}}, 1024000, 512000},
      {"a parent's limit, of which caches can be had back",
       {{"proc/self/cgroup", "0::/a/b\n"},
        {"sys/fs/cgroup/a/memory.max", "9000\n"},
        {"sys/fs/cgroup/a/memory.current", "5000\n"},
        {"sys/fs/cgroup/a/memory.stat", "anon 1\ninactive_file 300\nactive_file 20\n"}},
       9000,
       4320},
      {"version 1 in a container, over its limit",
       {{"proc/self/cgroup", "5:cpu:/x\n4:memory:/hidden\n"},
        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"},
        {"sys/fs/cgroup/memory/memory.usage_in_bytes", "7100\n"}},
       7000,
       0},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    const testing::ScratchFolder root;
    Files files = c.files;
    files.emplace_back("proc/meminfo", "MemTotal:   1000 kB\nMemFree:  10 kB\nMemAvailable:  500 kB\n");
    for (const auto& [name, text] : files) root.write(name, text);
    const cpu::HostMemory memory = cpu::host_memory(root.path());
    EXPECT_EQ(memory.total_bytes, c.total);
    EXPECT_EQ(memory.free_bytes, c.free);
  }
}

TEST(CpuBackend, RefusesMoreMemoryThanThereIs) {
  const auto backend = make_cpu_backend();
  EXPECT_THROW(backend->allocate(backend->info().total_bytes + 1), UserError);
}

TEST(CpuBackend, ReducesInOneOrderOnAnyNumberOfThreads) {
  const auto backend = make_cpu_backend();
  op_table::Trial::Memo memo;
  const auto sums_on = [&](int threads) {
    const cpu::ThreadLimit limit(threads);
    op_table::Trial trial({}, memo);
    // Large terms that cancel, so that even a sum in double depends on its order.
    const op_table::Tensor x = trial.matrix({100000, 3}, [](double u, int64_t i) {
      return i < 3000 ? 1e15 : i >= 297000 ? -1e15 : u;
    });
    trial.expect("sum", op_table::reduced(trial, sum(x.value, {0}), x, Reduction::kSum));
    return op_table::run_guarded(*backend, trial).results.at("sum");
  };
  const std::vector<std::byte> alone = sums_on(1);
  EXPECT_EQ(sums_on(2), alone);
  EXPECT_EQ(sums_on(3), alone);
}

// If a workspace were too small, oneDNN would take memory that the ledger does not show.
TEST(CpuBackend, PlansWorkspacesThatSufficeForOneDnn) {
  if (cpu::instruction_set() == cpu::InstructionSet::kBaseline) GTEST_SKIP() << "the plan counts on AVX2";
  const struct {
    const char* why;
    Shape x, weights;
    ConvolutionGeometry geometry;
  } cases[] = {
      {"a first layer", {2, 3, 224, 224}, {16, 3, 7, 7}, {{2, 2}, {3, 3}, {1, 1}}},
      {"strided 1x1", {2, 256, 80, 80}, {16, 256, 1, 1}, {{2, 2}, {0, 0}, {1, 1}}},
      {"padded 1x1", {2, 128, 60, 60}, {16, 128, 1, 1}, {{1, 1}, {1, 1}, {1, 1}}},
      {"large weights", {1, 512, 3, 3}, {520, 512, 3, 3}, {{1, 1}, {1, 1}, {1, 1}}},
      {"depthwise", {2, 144, 56, 56}, {144, 1, 3, 3}, {{2, 2}, {1, 1}, {1, 1}, 144}},
      {"depthwise, large filters", {1, 24, 100, 100}, {24, 1, 7, 7}, {{1, 1}, {3, 3}, {1, 1}, 24}},
      {"small groups", {2, 64, 90, 90}, {64, 4, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, 16}},
      {"dilated", {1, 64, 48, 48}, {16, 64, 3, 3}, {{1, 1}, {12, 12}, {12, 12}}},
      {"more padding than kernel", {1, 32, 60, 60}, {16, 32, 3, 3}, {{1, 1}, {20, 20}, {1, 1}}},
      {"strided, all padding", {1, 64, 150, 150}, {8, 64, 2, 2}, {{2, 2}, {2, 2}, {1, 1}}},
      {"three axes", {1, 16, 12, 20, 20}, {16, 16, 3, 3, 3}, {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}}},
      {"three axes, strided", {1, 16, 32, 45, 45}, {32, 16, 3, 3, 3}, {{3, 3, 3}, {0, 1, 1}, {1, 1, 1}}},
      {"three axes, depthwise", {1, 32, 8, 12, 12}, {32, 1, 5, 5, 5}, {{1, 1, 1}, {2, 2, 2}, {1, 1, 1}, 32}},
      {"depthwise, dilated", {1, 64, 32, 32}, {64, 1, 9, 9}, {{1, 1}, {8, 8}, {2, 2}, 64}},
      {"uneven strides", {1, 64, 64, 64}, {24, 64, 3, 3}, {{1, 3}, {1, 1}, {1, 1}}},
      {"wide, without padding", {1, 16, 64, 32}, {24, 16, 15, 15}, {{1, 1}, {0, 0}, {1, 1}}},
      {"wide, padded on the other axis", {1, 64, 64, 64}, {16, 64, 5, 11}, {{1, 1}, {2, 0}, {1, 1}}},
  };
  const auto backend = make_cpu_backend();
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    Builder builder("workspaces", {.optimize = false});
    const Value x = builder.state("x", c.x, StateRole::kOther), w = builder.state("w", c.weights, StateRole::kOther);
    const Value y = convolution(x, w, c.geometry);
    builder.store("dx", convolution_data_gradient(y, w, c.x, c.geometry), StateRole::kOther);
    builder.store("dw", convolution_weight_gradient(x, y, c.weights, c.geometry), StateRole::kOther);
    Engine engine(*backend, plan_job({std::move(builder).finish()}));
    EXPECT_EQ(count_kernels(engine, "oneDNN"), 3);
  }
}

TEST(CpuBackend, PlansNoRoomForAllWindowsOfAVolume) {
  const Shape volume = {2, 32, 128, 128, 64}, filters = {32, 32, 5, 5, 5};
  const ConvolutionGeometry geometry = {{1, 1, 1}, {2, 2, 2}, {1, 1, 1}};
  Builder builder("volume", {});
  const Value x = builder.state("x", volume, StateRole::kOther), w = builder.state("w", filters, StateRole::kOther);
  const Value y = convolution(x, w, geometry);
  builder.store("dx", convolution_data_gradient(y, w, volume, geometry), StateRole::kOther);
  builder.store("dw", convolution_weight_gradient(x, y, filters, geometry), StateRole::kOther);
  const Program program = std::move(builder).finish();
  int convolutions = 0;
  for (const Op& op : program.ops) {
    if (op.as<ConvolutionOp>() == nullptr) continue;
    ++convolutions;
    // All windows would take 125 times the volume.
    EXPECT_LT(cpu_convolution_bytes(program, op), 3 * volume.count() * 4) << op_name(op);
  }
  EXPECT_EQ(convolutions, 3);
}

// oneDNN picks among many kernels by shape, processor and threads, and some have faults at the edges of their range.
// CORTADO_RANDOM_CONVOLUTIONS=N tries more.
TEST(CpuBackend, RandomConvolutionsMatchTheReferenceOnAnyNumberOfThreads) {
  const char* count = std::getenv("CORTADO_RANDOM_CONVOLUTIONS");
  const auto backend = make_cpu_backend();
  std::vector<uint64_t> seeds(count != nullptr ? std::stoull(count) : 150);
  std::iota(seeds.begin(), seeds.end(), 0);
  seeds.insert(seeds.end(), {413, 2284, 2374, 3301});  // shallow and strided 1x1 filters
  for (const uint64_t seed : seeds) {
    const cpu::ThreadLimit limit(1 + static_cast<int>(seed % 5));
    op_table::Case c = op_table::random_convolution_case(seed);
    op_table::Trial trial({}, c.memo);
    c.build(trial);
    const op_table::Outcome outcome = op_table::run_guarded(*backend, trial);
    EXPECT_EQ(outcome.faults, std::vector<std::string>()) << c.name << "; " << outcome.kernels;
  }
}

// Too large for the op table's reference, so the direct method is the judge.
TEST(CpuBackend, WinogradAgreesWithOneDnnOverSeveralBatchesOfTiles) {
  const auto backend = make_cpu_backend();
  const auto results_of = [&](bool optimize) {
    Builder builder("convolutions", {.optimize = optimize});
    const Value key = builder.constant(1, {2});
    const Value x = builder.uniform(key, 1, {3, 272, 26, 27}) - 0.5, w = builder.uniform(key, 2, {32, 272, 3, 3}) - 0.5;
    const ConvolutionGeometry geometry = {{1, 1}, {1, 1}, {1, 1}};
    const Value y = convolution(x, w, geometry);
    builder.output("dx", convolution_data_gradient(y, w, x.shape(), geometry));
    builder.output("dw", convolution_weight_gradient(x, y, w.shape(), geometry));
    Engine engine(*backend, plan_job({std::move(builder).finish()}));
    EXPECT_EQ(count_kernels(engine, "Winograd"), optimize ? 3 : 0);
    return engine.run(0, {}).get();
  };
  const Outputs direct = results_of(false);
  for (const auto& [name, values] : results_of(true)) {
    const std::vector<float>& wanted = direct.at(name);
    float largest = 0, worst = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      largest = std::max(largest, std::abs(wanted[i]));
      worst = fn_maximum(worst, std::abs(values[i] - wanted[i]));
    }
    EXPECT_LT(worst, 1e-5 * largest) << name;
  }
}

TEST(CpuBackend, DepthwiseWeightGradientsAgreeWithOneDnnOnAnyNumberOfThreads) {
  const auto backend = make_cpu_backend();
  for (uint64_t seed = 0; seed < 60; ++seed) {
    uint64_t draws = 0;
    const auto pick = [&](const std::vector<int64_t>& choices) {
      return choices[Random(seed).below(draws++, choices.size())];
    };
    ConvolutionGeometry geometry{.groups = pick({16, 23, 58, 200})};
    std::vector<int64_t> x_shape = {pick({1, 3}), geometry.groups}, w_shape = {geometry.groups, 1};
    for (const int64_t side : {pick({1, 3, 5, 7}), pick({2, 5, 7, 13})}) {
      const int64_t pad = pick({0, side / 2, side + 1}), dilation = pick({1, 1, 3});
      geometry.stride.push_back(pick({1, 1, 2, 3}));
      geometry.pad.push_back(pad);
      geometry.dilation.push_back(dilation);
      x_shape.push_back(std::max<int64_t>(dilation * (side - 1) + 1 - 2 * pad, 1) + pick({0, 1, 6, 19}));
      w_shape.push_back(side);
    }
    SCOPED_TRACE(Shape(x_shape).to_string() + " * " + Shape(w_shape).to_string());
    // Small whole numbers, whose sums are exact in any order.
    const auto gradient = [&](bool optimize, int threads) {
      const cpu::ThreadLimit limit(threads);
      Builder builder("depthwise", {.optimize = optimize});
      const auto numbers = [&, key = builder.constant(1, {2})](uint32_t salt, const Shape& shape) {
        return floor(builder.uniform(key, salt, shape) * 9) - 4;
      };
      const Value x = numbers(1, Shape(x_shape));
      const Value dy = numbers(2, convolution(x, numbers(3, Shape(w_shape)), geometry).shape());
      builder.output("dw", convolution_weight_gradient(x, dy, Shape(w_shape), geometry));
      Engine engine(*backend, plan_job({std::move(builder).finish()}));
      EXPECT_EQ(count_kernels(engine, "depthwise"), optimize ? 1 : 0);
      return engine.run(0, {}).get().at("dw");
    };
    EXPECT_EQ(gradient(true, 1 + static_cast<int>(seed % 5)), gradient(false, 1));
  }
}

TEST(OpTableItself, ReportsAResultThatIsSlightlyWrong) {
  op_table::Trial::Memo memo;
  op_table::Trial trial({}, memo);
  const op_table::Tensor x = trial.matrix({100});
  trial.expect("y", op_table::mapped(trial, x.value * 1.0001, {x}, [](double a, double, double) { return a; }));
  EXPECT_EQ(op_table::run_guarded(*make_cpu_backend(), trial).faults.size(), 1U);
}

}  // namespace
}  // namespace cortado
