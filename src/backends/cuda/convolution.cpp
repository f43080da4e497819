#include "backends/cuda/convolution.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cuda/column_products.h"
#include "backends/cuda/cudnn_engines.h"
#include "backends/cuda/cudnn_weaknesses.h"
#include "backends/cuda/depthwise/family.h"
#include "backends/cuda/hopper/depthwise.h"
#include "backends/cuda/hopper/families.h"
#include "backends/cuda/map.h"
#include "backends/cuda/matmul.h"
#include "backends/cuda/narrow/family.h"
#include "backends/cuda/own_kernels.h"
#include "backends/cuda/result_check.h"
#include "backends/cuda/small_convolution.h"
#include "cortado/error.h"
#include "ir/convolution_operands.h"
#include "ir/fusion.h"
#include "ir/primitives.h"

namespace cortado::cuda {
namespace {

using Kind = ConvolutionOp::Kind;

// The workspace, or as much of a larger gap as is a power of two, so that equal layers tend to share one choice.
int64_t scratch_limit_of(const Operands& operands) {
  constexpr uint64_t kMostUseful = uint64_t{256} << 20;
  const int64_t own = operands.bound.program().buffers[operands.op.workspace].bytes();
  const uint64_t gap = std::min<uint64_t>(std::bit_floor(operands.scratch.size()), kMostUseful);
  return gap == kMostUseful || static_cast<int64_t>(gap) >= 4 * own ? std::max(own, static_cast<int64_t>(gap)) : own;
}

// In channels-last, a 1x1 convolution is a product of pixels and channels.
std::optional<Product> as_product(const Operands& operands, const ConvolutionOperands& views) {
  const ConvolutionOp& op = *operands.op.as<ConvolutionOp>();
  const auto all_are = [](const std::vector<int64_t>& values, int64_t value) {
    return std::all_of(values.begin(), values.end(), [&](int64_t each) { return each == value; });
  };
  const int64_t k = views.weights.shape[0];
  const int64_t c = views.weights.shape[1];
  if (views.weights.shape.count() != k * c || op.geometry.groups != 1 || !all_are(op.geometry.stride, 1) ||
      !all_are(op.geometry.pad, 0)) {
    return std::nullopt;
  }
  const int64_t pixels = views.y.shape.count() / k;
  const std::byte* first = operands.input(0);
  const std::byte* second = operands.input(1);
  if (op.kind == Kind::kForward)
    return Product{1, pixels, k, c, {first, false, c}, {second, true, c}, operands.output(0)};
  if (op.kind == Kind::kDataGradient) {
    return Product{1, pixels, c, k, {first, false, k}, {second, false, c}, operands.output(0)};
  }
  return Product{1, k, c, pixels, {second, true, k}, {first, false, c}, operands.output(0)};
}

// Adds the bias and applies the ReLU in place, for a kernel that did neither.
Launch prepare_epilogue(Device& device, const Operands& operands) {
  const View& y = operands.op.outputs[0];
  View bias{operands.op.inputs[2].buffer, operands.op.inputs[2].offset, y.shape, Strides(y.shape.rank())};
  bias.strides[1] = operands.op.inputs[2].strides[0];
  MapOp map{y.shape, {{.fn = Fn::kLoad, .slot = 0}, {.fn = Fn::kLoad, .slot = 1}, {.fn = Fn::kAdd, .a = 0, .b = 1}}};
  if (operands.op.as<ConvolutionOp>()->relu) map.nodes.push_back({.fn = Fn::kRelu, .a = 2});
  map.results = {{static_cast<int>(map.nodes.size()) - 1}};
  const Op op{std::move(map), {y, bias}, {y}};
  return prepare_map(device, GeneratedMap(operands.bound, op), {operands.bound, op, {}, operands.multiprocessors});
}

Family followed_by_epilogue(Family family, Device& device, const Operands& operands) {
  family.name += "+bias";
  family.most_tried = std::min(family.most_tried, 4);
  family.build = [&device, &operands, build = std::move(family.build)](int index) {
    std::optional<Launch> launch = build(index);
    if (!launch) return launch;
    launch->kernel += ", then bias";
    launch->enqueue = in_turn({launch->enqueue, prepare_epilogue(device, operands).enqueue});
    return launch;
  };
  return family;
}

// Null where the plain depthwise kernels are as good: on other cards, and for a small tensor, which is not worth
// compiling for.
std::shared_ptr<FusedKernel> tiled_depthwise(const Device& device, const Operands& operands) {
  constexpr int64_t kLeastBytes = int64_t{4} << 20;
  const Program& program = operands.bound.program();
  if (device.properties().major != 9 || !is_small_depthwise(operands.op) ||
      (cost_of(program, operands.op).bytes < kLeastBytes && !program.target.always_fuse)) {
    return nullptr;
  }
  return hopper::depthwise_kernel(operands.bound, std::span(&operands.op, 1));
}

bool widens(const Operands& operands) { return operands.dtype() != operands.bound.dtype(operands.op.inputs[0]); }

std::string problem_of(const Operands& operands, int64_t limit) {
  const ConvolutionOp& op = *operands.op.as<ConvolutionOp>();
  const ConvolutionOperands views = convolution_operands(operands.op);
  const ConvolutionGeometry& g = op.geometry;
  const char* const result = operands.op.inputs.size() > 2 ? "bias" : widens(operands) ? "f32" : "";
  return fmt::format("{}/{}/{}/{}/s{}p{}d{}g{}/{}{}/{}", op_name(operands.op),
                     name_of(operands.bound.program().target.precision), views.x.shape.to_string(),
                     views.weights.shape.to_string(), join(g.stride), join(g.pad), join(g.dilation), g.groups, result,
                     op.relu ? "+relu" : "", limit);
}

// For any convolution. The first that applies is the choice by rule.
std::vector<Family> general_families(Device& device, const Operands& operands, int64_t limit) {
  const ConvolutionOp& op = *operands.op.as<ConvolutionOp>();
  const ConvolutionOperands views = convolution_operands(operands.op);
  const kernels::ConvolutionOperands c = convolution_of(operands);
  const bool has_bias = operands.op.inputs.size() > 2;
  std::vector<Family> families;
  const auto add_plain = [&](const Family& family) {
    families.push_back(has_bias ? followed_by_epilogue(family, device, operands) : family);
  };

  const Family small{"small", [&device] { return device.properties().major >= 8 ? 3 : 0; },
                     [&op, &operands](int index) { return prepare_small_convolution(op, operands, 8 << index); }, 3};
  const bool has_odd_channels = c.x_channels % 4 != 0 || c.y_channels % 4 != 0;
  if (has_odd_channels) families.push_back(small);
  const hopper::Suitability suitability = hopper::suitability_of(c);
  if (suitability == hopper::Suitability::kGood)
    families.push_back(hopper::halo_family(device, operands, limit, suitability));
  families.push_back(hopper::outer_products_family(device, operands, limit));
  families.push_back(hopper::tapwise_family(device, operands, limit));
  // These usually follow cuDNN, so that a choice by rule compiles no kernel for each shape.
  const auto add_columns_and_narrow = [&] {
    if (c.taps > 1) add_plain(column_products_family(device, operands, limit));
    families.push_back(narrow::family(device, operands, limit));
  };
  if (is_large_strided_volume(c)) add_columns_and_narrow();
  if (has_bias) {
    const ConvolutionProblem fused{op, views.x, views.weights, views.y, &operands.op.inputs[2]};
    families.push_back(cudnn_families(device, fused, operands, limit).ready);
  }
  // cuDNN's results have the type of its operands.
  const CudnnFamilies plain = cudnn_families(device, {op, views.x, views.weights, views.y}, operands, limit);
  if (!widens(operands)) add_plain(plain.ready);
  if (const std::optional<Product> product = as_product(operands, views)) {
    add_plain(cublas_family(device, *product, operands, limit));
  }
  if (suitability != hopper::Suitability::kGood)
    families.push_back(hopper::halo_family(device, operands, limit, suitability));
  families.push_back(hopper::stacked_rows_family(device, operands, limit));
  families.push_back(hopper::split_sums_family(device, operands, limit));
  if (!is_large_strided_volume(c)) add_columns_and_narrow();
  if (!widens(operands)) add_plain(plain.compiled);
  if (!has_odd_channels) families.push_back(small);
  return families;
}

// For the groups on which cuDNN's engines are two to thousands of times slower than ours, and take seconds to time.
std::vector<Family> group_families(Device& device, const Operands& operands, int64_t limit, bool tune) {
  const kernels::ConvolutionOperands c = convolution_of(operands);
  if (has_unusual_groups(c)) {
    const Family halo = hopper::halo_family(device, operands, limit, hopper::Suitability::kGood);
    // A later shape may come only once, and then cuDNN is through with it sooner than the compiler.
    if (!tune && c.kind == Kind::kForward) return {halo};
    return {halo, narrow::family(device, operands, limit)};
  }
  std::vector<Family> families = depthwise::families(device, operands, limit);
  if (!families.empty()) families.push_back(narrow::family(device, operands, limit));
  return families;
}

// They refer to `tiled`.
std::vector<Family> all_families(Device& device, const Operands& operands, const FusedKernel* tiled, int64_t limit,
                                 bool tune) {
  std::vector<Family> families = group_families(device, operands, limit, tune);
  if (tiled != nullptr) families.insert(families.begin(), family_of("tiles", *tiled, device));
  const bool has_own = !families.empty();
  for (Family& family : general_families(device, operands, limit)) {
    if (has_own) family.good_enough = std::numeric_limits<float>::max();
    families.push_back(std::move(family));
  }
  return families;
}

Launch choose_way(Device& device, const Operands& operands, int64_t limit, bool tune) {
  const std::shared_ptr<FusedKernel> tiled = tiled_depthwise(device, operands);
  const std::vector<Family> families = all_families(device, operands, tiled.get(), limit, tune);
  std::optional<Launch> launch;
  with_result_check(device, operands, [&](const auto& make_check) {
    launch = device.tuner().choose(problem_of(operands, limit), families, tune, make_check);
  });
  if (launch) return *std::move(launch);
  LOG(WARNING) << "cuDNN has no repeatable engine for the " << op_name(operands.op) << " of layer '"
               << operands.bound.program().layer_name(operands.op.layer) << "', so it runs on a slow, plain kernel";
  return prepare_plain_convolution(*operands.op.as<ConvolutionOp>(), operands);
}

}  // namespace

std::vector<std::string> convolution_kernel_texts(const Device& device, const Operands& operands, bool tune) {
  const int64_t limit = scratch_limit_of(operands);
  std::vector<std::string> texts = depthwise::kernel_texts(device, operands, limit, tune);
  if (const auto tiled = tiled_depthwise(device, operands)) texts.push_back(tiled->text());
  std::ranges::move(hopper::halo_kernel_texts(device, operands, limit, tune), std::back_inserter(texts));
  if (tune) std::ranges::move(narrow::kernel_texts(device, operands, limit), std::back_inserter(texts));
  return texts;
}

void survey_convolution(Device& device, const Operands& operands) {
  const int64_t limit = scratch_limit_of(operands);
  const std::shared_ptr<FusedKernel> tiled = tiled_depthwise(device, operands);
  const std::vector<Family> families = all_families(device, operands, tiled.get(), limit, /*tune=*/true);
  with_result_check(device, operands, [&](const auto& make_check) {
    device.tuner().survey(problem_of(operands, limit), families, make_check);
  });
}

Launch prepare_convolution(Device& device, const Operands& operands, bool tune) {
  const int64_t limit = scratch_limit_of(operands);
  Launch launch = choose_way(device, operands, limit, tune);
  const int64_t own_bytes = operands.bound.program().buffers[operands.op.workspace].bytes();
  std::byte* const own = operands.bound.addresses[operands.op.workspace];
  if (launch.scratch_bytes == 0 || launch.scratch_bytes > own_bytes || operands.scratch.data() == own) return launch;

  // A gap belongs to other buffers just before and after, whose ops would have to wait. So the way that was chosen
  // moves to the op's own workspace.
  launch =
      choose_way(device, {operands.bound, operands.op, {own, static_cast<size_t>(own_bytes)}, operands.multiprocessors},
                 limit, tune);
  CORTADO_ASSERT(launch.scratch_bytes <= own_bytes);
  launch.scratch_bytes = 0;
  launch.uses_own_workspace = true;
  return launch;
}

}  // namespace cortado::cuda
