#include "backends/cuda/launches.h"

#include <algorithm>
#include <map>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/convolution.h"
#include "backends/cuda/custom.h"
#include "backends/cuda/fusion.h"
#include "backends/cuda/map_bundle.h"
#include "backends/cuda/matmul.h"
#include "backends/cuda/own_kernels.h"
#include "backends/cuda/recurrent/recurrence.h"
#include "cortado/error.h"
#include "ir/fusion.h"
#include "ir/restated_convolution.h"

namespace cortado::cuda {
namespace {

// The kernels that are generated for a plan, each by its first op.
struct Generated {
  std::map<size_t, GeneratedMap> maps;
  std::map<size_t, MapBundle> bundles;
  std::map<size_t, Fusion> fusions;
};

Operands operands_at(const Device& device, const BoundPlan& bound, size_t at) {
  return {bound, bound.program().ops[at], bound.scratch(at), device.properties().multiProcessorCount};
}

template <typename Work>
auto within_layer(const Operands& operands, Work work) {
  try {
    return work();
  } catch (const UserError& error) {
    throw error.within(fmt::format("layer '{}'", operands.bound.program().layer_name(operands.op.layer)));
  }
}

template <typename Visit>
void for_each_convolution(const Device& device, const BoundPlan& bound, Visit visit) {
  for (size_t at = 0; at < bound.program().ops.size(); ++at) {
    const Operands operands = operands_at(device, bound, at);
    if (operands.op.as<ConvolutionOp>() == nullptr) continue;
    within_layer(operands, [&] { visit(operands.with(restated_convolution(operands.op))); });
  }
}

// Also starts to compile them, in the order in which they will be needed.
Generated generate(Device& device, const BoundPlan& bound, bool tune) {
  const Program& program = bound.program();
  Generated generated;
  for (size_t at = 0; at < program.ops.size(); ++at) {
    if (program.ops[at].as<MapOp>() != nullptr) generated.maps.try_emplace(at, bound, program.ops[at]);
  }
  // Before Volta, each thread would make its own copy of a bundle's arguments.
  if (program.target.optimize && device.properties().major >= 7)
    generated.bundles = MapBundle::take_from(generated.maps, bound);
  for (const auto& [at, bundle] : generated.bundles) device.compiler().request({bundle.text()});
  for (const auto& [at, map] : generated.maps) device.compiler().request({map.source.text});
  for (size_t at = 0; at < program.ops.size(); at += fusion_at(program, at).size()) {
    if (program.ops[at].fused == Fused::kNo) continue;
    const Fusion& fusion = generated.fusions.try_emplace(at, device, bound, fusion_at(program, at), tune).first->second;
    device.compiler().request(fusion.texts());
  }
  return generated;
}

Launch prepare_op(Device& device, const BoundPlan& bound, size_t at, Generated& generated, bool tune) {
  const Operands operands = operands_at(device, bound, at);
  const auto prepare_kind = [&]<typename Kind>(const Kind& kind) -> Launch {
    if constexpr (std::is_same_v<Kind, MapOp>) {
      return prepare_map(device, std::move(generated.maps.at(at)), operands);
    } else if constexpr (std::is_same_v<Kind, ConvolutionOp>) {
      return prepare_convolution(device, operands.with(restated_convolution(operands.op)), tune);
    } else if constexpr (std::is_same_v<Kind, MatmulOp>) {
      return prepare_matmul(device, operands, tune);
    } else if constexpr (std::is_same_v<Kind, RecurrenceOp>) {
      return prepare_recurrence(device, operands, tune);
    } else if constexpr (std::is_same_v<Kind, AttentionOp>) {
      return prepare_attention(device, operands);
    } else if constexpr (std::is_same_v<Kind, ConcatOp> || std::is_same_v<Kind, CallOp>) {
      fail_assertion(__FILE__, __LINE__, "concatenations to be lowered, and calls to be left to the Engine");
    } else {
      return prepare(kind, operands);
    }
  };
  Launch launch = within_layer(operands, [&] { return std::visit(prepare_kind, operands.op.kind); });
  CORTADO_ASSERT(launch.scratch_bytes <= static_cast<int64_t>(operands.scratch.size()));
  return launch;
}

std::vector<Launch> prepare_while_compiling(Device& device, const BoundPlan& bound, bool tune) {
  for_each_convolution(device, bound, [&](const Operands& operands) {
    device.compiler().request(convolution_kernel_texts(device, operands, tune));
  });
  Generated generated = generate(device, bound, tune);
  if (tune)
    for_each_convolution(device, bound, [&](const Operands& operands) { survey_convolution(device, operands); });
  std::vector<Launch> launches;
  while (launches.size() < bound.program().ops.size()) {
    const size_t at = launches.size();
    if (const auto bundle = generated.bundles.find(at); bundle != generated.bundles.end()) {
      launches.resize(at + bundle->second.size(), Launch::joined());
      launches[at] = std::move(bundle->second).prepare(device);
    } else {
      launches.push_back(prepare_op(device, bound, at, generated, tune));
    }
  }
  for (const auto& [at, fusion] : generated.fusions) {
    fusion.replace_if_faster(device, std::span(launches).subspan(at, fusion.size()));
  }
  return launches;
}

}  // namespace

std::vector<Launch> prepare_launches(Device& device, const BoundPlan& bound, bool tune) {
  try {
    std::vector<Launch> launches = prepare_while_compiling(device, bound, tune);
    device.compiler().finish();
    device.cudnn_configurations().clear();
    return launches;
  } catch (...) {
    device.compiler().cancel();
    throw;
  }
}

}  // namespace cortado::cuda
