// One table of cases for every op, run on every backend in every precision against a reference in double.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>

#include "backends/gpu_logic_backend.h"
#include "backends/guarded_run.h"

namespace cortado::op_table {
namespace {

enum class Place : uint8_t { kCpu, kGpuLogic, kCuda };

Backend& backend_for(Place place) {
  static const std::unique_ptr<Backend> cpu = make_cpu_backend(), gpu_logic = make_gpu_logic_backend(*cpu);
  if (place != Place::kCuda) return place == Place::kCpu ? *cpu : *gpu_logic;
  // Never destroyed, since CUDA may shut down first.
  static Backend* const cuda = make_cuda_backend(0).release();
  return *cuda;
}

int major_capability(const DeviceInfo& device) {
  return std::stoi(std::map(device.properties.begin(), device.properties.end()).at("Major revision number"));
}
bool is_hopper(const DeviceInfo& device) { return major_capability(device) == 9; }

struct Row {
  Place place;
  Precision precision;
};

std::string name_of_row(const Row& row) {
  constexpr const char* kPlaces[] = {"cpu", "gpu_logic", "cuda"};
  return std::string(kPlaces[static_cast<int>(row.place)]) + "_" + name_of(row.precision);
}
std::ostream& operator<<(std::ostream& stream, const Row& row) { return stream << name_of_row(row); }

class OpTable : public testing::TestWithParam<Row> {
 protected:
  void SetUp() override {
    if (GetParam().place == Place::kCuda && count_cuda_devices() == 0) GTEST_SKIP() << "there is no CUDA device";
  }

  struct Options {
    std::string preferred_kernel;
    bool always_fuse, must_fuse;
  };
  static void check(std::vector<Case>& cases, Backend& backend, const Options& options = {}) {
    const auto [place, precision] = GetParam();
    for (Case& c : cases) {
      std::string report;
      try {
        Trial trial({.gpu = place != Place::kCpu, .precision = precision, .always_fuse = options.always_fuse}, c.memo);
        trial.must_fuse =
            options.must_fuse && place == Place::kCuda && precision != Precision::kFp32 && is_hopper(backend.info());
        trial.preferred_kernel = options.preferred_kernel;
        c.build(trial);
        ASSERT_FALSE(trial.expected.empty());
        const Outcome outcome = run_guarded(backend, trial);
        for (const std::string& fault : outcome.faults) report += "\n  " + fault;
        if (!report.empty()) report += "\n  ran: " + outcome.kernels;
      } catch (const std::exception& error) {
        report = std::string("\n  ") + error.what();
      }
      if (!report.empty()) ADD_FAILURE() << GetParam() << ": " << c.name << report;
    }
  }

  // The cases outlive a row, and with them their references.
  template <std::vector<Case> (*kMake)()>
  static void check() {
    static std::vector<Case> cases = kMake();
    check(cases, backend_for(GetParam().place));
  }

  // A GPU takes `choice`, a family and a member of it, wherever that applies.
  template <std::vector<Case> (*kMake)()>
  static void check_preferring(const std::string& choice, bool must_apply = false) {
    static std::vector<Case> cases = kMake();
    if (GetParam().place != Place::kCuda) return check(cases, backend_for(GetParam().place));
    const std::unique_ptr<Backend> backend = make_cuda_backend(0);
    backend->adopt_choices(backend->choices() + "* " + choice + "\n");
    check(cases, *backend, {.preferred_kernel = must_apply ? choice.substr(0, choice.find(' ')) : ""});
  }

  template <std::vector<Case> (*kMake)()>
  static void check_band_products(const std::string& family) {
    const Precision precision = GetParam().precision;
    if (precision != Precision::kBf16 && precision != Precision::kFp16) GTEST_SKIP() << "these take 16-bit types";
    if (major_capability(backend_for(Place::kCuda).info()) < 8) GTEST_SKIP() << "the card is too old for them";
    for (const char* member : {" 0", " 1"}) check_preferring<kMake>(family + member, true);
  }

  static bool has_halo_kernels() {
    const auto [place, precision] = GetParam();
    return place == Place::kCuda && precision != Precision::kFp32 && is_hopper(backend_for(place).info());
  }
};

// The families for which src/kernels has code of its own for a GPU.
class KernelTable : public OpTable {};
// Further ways to run an op, among which only a GPU chooses.
class ChoiceTable : public OpTable {};

TEST_P(OpTable, Pointwise) { check<pointwise_cases>(); }
TEST_P(OpTable, Reductions) { check<reduction_cases>(); }
TEST_P(OpTable, MatrixProducts) { check<matmul_cases>(); }
TEST_P(OpTable, HaloConvolutions) { check_preferring<halo_cases>("halo 0", has_halo_kernels()); }
TEST_P(OpTable, HaloVolumesAndDilations) { check_preferring<halo_volume_cases>("halo 0", has_halo_kernels()); }
TEST_P(OpTable, GeneralDepthwise) { check_preferring<general_depthwise_cases>("depthwise 0"); }
TEST_P(OpTable, Recurrences) { check_preferring<recurrence_cases>("persistent 0"); }
TEST_P(OpTable, LargeAttention) { check<large_attention_cases>(); }
TEST_P(ChoiceTable, OuterProducts) { check_preferring<outer_product_cases>("outer 0"); }
TEST_P(ChoiceTable, StackedRows) { check_preferring<stacked_row_cases>("stacked 0", has_halo_kernels()); }
TEST_P(ChoiceTable, SplitHalo) { check_preferring<split_sum_cases>("split 0", has_halo_kernels()); }
TEST_P(ChoiceTable, TapwiseConvolutions) {
  if (!has_halo_kernels()) GTEST_SKIP() << "these take Hopper's tensor cores";
  for (int shape = 0; shape < 5; ++shape) {
    SCOPED_TRACE(shape);
    const std::string member = fmt::format("tapwise {}", shape);
    check_preferring<tapwise_cases>(member, true);
    if (GetParam().precision != Precision::kTf32) check_preferring<tapwise_weight_gradient_cases>(member, true);
  }
}
TEST_P(ChoiceTable, RandomTapwiseConvolutions) { check_preferring<random_tapwise_cases>("tapwise 0"); }
TEST_P(ChoiceTable, ColumnProducts) {
  check_preferring<column_product_cases>("columns 0");
  check_preferring<column_product_cases>("columns+bias 0");
}
TEST_P(ChoiceTable, SplitSumsKeepTheirLastTerms) {
  static std::vector<Case> cases = long_sum_cases();
  const std::unique_ptr<Backend> backend = make_cuda_backend(0);
  const std::string machine = backend->choices();
  // cuBLAS's own proposals are followed by the further splits.
  for (const auto& [family, members] : {std::pair("cublas", 14), std::pair("cudnn", 4)}) {
    for (int index = 0; index < members; ++index) {
      SCOPED_TRACE(fmt::format("{} {}", family, index));
      backend->adopt_choices(fmt::format("{}* {} {}\n", machine, family, index));
      check(cases, *backend);
    }
  }
}
TEST_P(ChoiceTable, GeneralDepthwise) { check_preferring<general_depthwise_cases>("depthwise 1"); }
TEST_P(ChoiceTable, FittedDepthwise) {
  check_preferring<general_depthwise_cases>("fitted 0");
  check_preferring<banded_cases>("fitted 0");
}
TEST_P(ChoiceTable, BandedDepthwise) { check_band_products<banded_cases>("banded"); }
TEST_P(ChoiceTable, PlanarDepthwise) {
  check_band_products<planar_cases>("planar");
  if (!IsSkipped()) check_preferring<planar_cases>("planar 2");
}
TEST_P(ChoiceTable, NarrowConvolutions) {
  if (GetParam().precision == Precision::kFp32) GTEST_SKIP() << "these take tensor cores";
  if (major_capability(backend_for(Place::kCuda).info()) < 8) GTEST_SKIP() << "the card is too old for them";
  check_preferring<narrow_cases>("narrow 0", true);
  for (const char* member : {"narrow 0", "narrow 1", "narrow 2"}) check_preferring<large_narrow_cases>(member, true);
}
TEST_P(ChoiceTable, Recurrences) { check_preferring<recurrence_cases>("persistent 2"); }
TEST_P(ChoiceTable, WideRecurrences) {
  if (!has_halo_kernels()) GTEST_SKIP() << "these take Hopper's tensor cores";
  for (const char* member : {"wide 0", "wide 1", "wide 2"}) {
    SCOPED_TRACE(member);
    check_preferring<wide_recurrence_cases>(member, true);
  }
}
TEST_P(ChoiceTable, StepwiseRecurrences) { check_preferring<recurrence_cases>("stepwise 0"); }
TEST_P(OpTable, Fusions) {
  static std::vector<Case> cases = fusion_cases();
  check(cases, backend_for(GetParam().place), {.always_fuse = true, .must_fuse = true});
}
TEST_P(OpTable, Prologues) {
  static std::vector<Case> cases = prologue_cases();
  check(cases, backend_for(GetParam().place), {.always_fuse = true, .must_fuse = true});
}
TEST_P(OpTable, HaloFusions) {
  static std::vector<Case> cases = halo_fusion_cases();
  check(cases, backend_for(GetParam().place), {.always_fuse = true, .must_fuse = true});
}
// Each of the libraries' kernels may have a ReLU of its own.
TEST_P(OpTable, NanPassesThroughConvolutions) {
  static std::vector<Case> cases = nan_cases();
  check(cases, backend_for(GetParam().place));
  if (GetParam().place != Place::kCuda) return;
  const std::unique_ptr<Backend> backend = make_cuda_backend(0);
  const std::string machine = backend->choices();
  for (int engine = 0; engine < 16; ++engine) {
    backend->adopt_choices(machine + "* cudnn " + std::to_string(engine) + "\n");
    check(cases, *backend);
  }
}
// On Hopper, these take the kernels that are otherwise kept for large tensors.
TEST_P(OpTable, DepthwiseTiles) {
  static std::vector<Case> cases = depthwise_cases();
  check(cases, backend_for(GetParam().place), {.always_fuse = true});
}
TEST_P(KernelTable, Indexing) { check<indexing_cases>(); }
TEST_P(KernelTable, JoinedChannels) {
  static std::vector<Case> cases = joined_channel_cases();
  check(cases, backend_for(GetParam().place), {.always_fuse = true});
}
TEST_P(KernelTable, Segments) { check<segment_cases>(); }
TEST_P(KernelTable, Selections) { check<selection_cases>(); }
TEST_P(KernelTable, Pooling) { check<pooling_cases>(); }
TEST_P(KernelTable, SlopedPooling) {
  static std::vector<Case> cases = sloped_pooling_cases();
  check(cases, backend_for(GetParam().place), {.always_fuse = true, .must_fuse = true});
}
TEST_P(KernelTable, Attention) { check<attention_cases>(); }
TEST_P(KernelTable, Lrn) { check<lrn_cases>(); }
TEST_P(KernelTable, Regions) { check<region_cases>(); }
TEST_P(KernelTable, Convolutions) { check<convolution_cases>(); }
TEST_P(KernelTable, RestatedConvolutions) { check_preferring<restated_cases>("halo 0", has_halo_kernels()); }
TEST_P(KernelTable, Depthwise) { check<depthwise_cases>(); }

std::vector<Row> rows(const std::vector<Place>& places) {
  std::vector<Row> result;
  for (const Place place : places) {
    for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kBf16, Precision::kFp16}) {
      result.push_back({place, precision});
    }
  }
  return result;
}

INSTANTIATE_TEST_SUITE_P(, OpTable, testing::ValuesIn(rows({Place::kCpu, Place::kCuda})),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, ChoiceTable, testing::ValuesIn(rows({Place::kCuda})), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, KernelTable, testing::ValuesIn(rows({Place::kCpu, Place::kGpuLogic, Place::kCuda})),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace cortado::op_table
