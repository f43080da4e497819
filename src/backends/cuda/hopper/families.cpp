#include "backends/cuda/hopper/families.h"

#include <algorithm>

#include "backends/cuda/cudnn_weaknesses.h"
#include "backends/cuda/hopper/outer_products.h"
#include "backends/cuda/hopper/tapwise.h"
#include "backends/cuda/on_demand.h"

namespace cortado::cuda::hopper {
namespace {

constexpr double kCyclesOfMillisecond = 1.755e6;

bool may_multiply(const Device& device, const Operands& operands) {
  return device.properties().major == 9 && operands.bound.program().target.precision != Precision::kFp32;
}

std::optional<KernelSource> halo_source(const Device& device, const Operands& operands, const Resources& resources,
                                        Variant variant = Variant::kPlain) {
  if (!may_multiply(device, operands)) return std::nullopt;
  return source_for(convolution_of(operands), resources, variant);
}

Family second_round_family(const char* name, int size, const OnDemand<KernelSource>& sources, Device& device,
                           const Operands& operands) {
  Family family = sources.family(name, size, [&device, &operands](const KernelSource& source) {
    return source.finish(device.compiler(), operands.scratch.data());
  });
  family.is_by_rule = false;
  const auto expect = [&device, &operands](const KernelSource& source) {
    return std::max(static_cast<float>(source.cycles / kCyclesOfMillisecond),
                    device.least_milliseconds_to_move(operands));
  };
  sources.leave_for_second_round(family, expect,
                                 [&device](const KernelSource& source) { device.compiler().request(source.texts); });
  return family;
}

}  // namespace

// Where the taps' blocks leave much of the card idle, two or three waves of shorter ones may be over sooner.
Family outer_products_family(Device& device, const Operands& operands, int64_t limit) {
  const int size = convolution_of(operands).taps > 1 ? 3 : 1;
  const auto build = [&device, &operands, limit](int index) -> std::optional<Launch> {
    if (device.properties().major != 9 || operands.bound.program().target.precision != Precision::kTf32)
      return std::nullopt;
    const auto source =
        outer_products_source(convolution_of(operands), {operands.multiprocessors * (index + 1), limit});
    if (!source) return std::nullopt;
    return source->finish(device.compiler(), operands.scratch.data());
  };
  return {"outer", [size] { return size; }, build, size};
}

// A small weight gradient may be over sooner on half the card, which leaves half the partial sums.
Family halo_family(Device& device, const Operands& operands, int64_t limit, Suitability suitability) {
  const int size = operands.op.as<ConvolutionOp>()->kind == ConvolutionOp::Kind::kWeightGradient ? 2 : 1;
  const auto build = [&device, &operands, limit](int index) -> std::optional<Launch> {
    const std::optional<KernelSource> source =
        halo_source(device, operands, {operands.multiprocessors >> index, limit});
    if (!source) return std::nullopt;
    Launch launch = source->finish(device.compiler(), operands.scratch.data());
    launch.leaves_room = index > 0 && 2 * source->blocks <= operands.multiprocessors;
    return launch;
  };
  return {"halo", [size] { return size; }, build, suitability == Suitability::kPoor ? 0 : size};
}

Family stacked_rows_family(Device& device, const Operands& operands, int64_t limit) {
  const auto build = [&device, &operands, limit](int /*index*/) -> std::optional<Launch> {
    const auto source = halo_source(device, operands, {operands.multiprocessors, limit}, Variant::kStackedRows);
    if (!source) return std::nullopt;
    Launch launch = source->finish(device.compiler(), operands.scratch.data());
    launch.kernel = "stacked " + launch.kernel;
    return launch;
  };
  return {"stacked", [] { return 1; }, build, may_gain_from_stacked_rows(convolution_of(operands)) ? 1 : 0};
}

Family split_sums_family(Device& device, const Operands& operands, int64_t limit) {
  const OnDemand<KernelSource> sources([&device, &operands, limit] {
    const auto source = halo_source(device, operands, {operands.multiprocessors, limit}, Variant::kSplitSums);
    return source ? std::vector{*source} : std::vector<KernelSource>();
  });
  return second_round_family("split", 1, sources, device, operands);
}

Family tapwise_family(Device& device, const Operands& operands, int64_t limit) {
  const OnDemand<KernelSource> sources([&device, &operands, limit] {
    if (!may_multiply(device, operands)) return std::vector<KernelSource>();
    return tapwise_sources(convolution_of(operands), {operands.multiprocessors, limit});
  });
  Family family = second_round_family("tapwise", kTapwiseShapes, sources, device, operands);
  family.most_tried = 3;
  family.is_by_rule = has_slow_dilation(convolution_of(operands));
  return family;
}

std::vector<std::string> halo_kernel_texts(const Device& device, const Operands& operands, int64_t limit, bool tune) {
  std::vector<std::string> texts;
  const auto add = [&](Variant variant) {
    if (const auto source = halo_source(device, operands, {operands.multiprocessors, limit}, variant)) {
      texts.insert(texts.end(), source->texts.begin(), source->texts.end());
    }
  };
  const kernels::ConvolutionOperands c = convolution_of(operands);
  if (is_worth_compiling(c, tune) || has_unusual_groups(c)) add(Variant::kPlain);
  if (tune && may_gain_from_stacked_rows(c)) add(Variant::kStackedRows);
  return texts;
}

}  // namespace cortado::cuda::hopper
