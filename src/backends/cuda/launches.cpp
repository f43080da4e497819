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

// Also compiles them, and the convolutions' own, side by side.
Generated generate(Device& device, const BoundPlan& bound, bool tune) {
  const Program& program = bound.program();
  Generated generated;
  std::vector<std::string> texts;
  for (size_t at = 0; at < program.ops.size(); ++at) {
    const Op& op = program.ops[at];
    if (op.as<MapOp>() != nullptr) generated.maps.try_emplace(at, bound, op);
    if (op.as<ConvolutionOp>() == nullptr) continue;
    const Op restated = restated_convolution(op);
    std::ranges::move(convolution_kernel_texts(device, operands_at(device, bound, at).with(restated), tune),
                      std::back_inserter(texts));
  }
  for (size_t at = 0; at < program.ops.size(); at += fusion_at(program, at).size()) {
    if (program.ops[at].fused == Fused::kNo) continue;
    const Fusion& fusion = generated.fusions.try_emplace(at, device, bound, fusion_at(program, at), tune).first->second;
    std::ranges::move(fusion.texts(), std::back_inserter(texts));
  }
  // Before Volta, each thread would make its own copy of a bundle's arguments.
  if (program.target.optimize && device.properties().major >= 7)
    generated.bundles = MapBundle::take_from(generated.maps, bound);
  for (const auto& [at, bundle] : generated.bundles) texts.push_back(bundle.text());
  for (const auto& [at, map] : generated.maps) texts.push_back(map.source.text);
  device.compiler().prepare(std::move(texts));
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
  try {
    Launch launch = std::visit(prepare_kind, operands.op.kind);
    CORTADO_ASSERT(launch.scratch_bytes <= static_cast<int64_t>(operands.scratch.size()));
    return launch;
  } catch (const UserError& error) {
    throw error.within(fmt::format("layer '{}'", bound.program().layer_name(operands.op.layer)));
  }
}

}  // namespace

std::vector<Launch> prepare_launches(Device& device, const BoundPlan& bound, bool tune) {
  Generated generated = generate(device, bound, tune);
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
  device.cudnn_configurations().clear();
  return launches;
}

}  // namespace cortado::cuda
