#include "backends/cuda/fusion.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "backends/cuda/disk_cache.h"
#include "backends/cuda/hopper/depthwise.h"
#include "backends/cuda/hopper/fused_convolution.h"
#include "backends/cuda/hopper/kernel_source.h"
#include "backends/cuda/hopper/product.h"
#include "backends/kernel_operands.h"
#include "ir/fusion.h"
#include "ir/primitives.h"

namespace cortado::cuda {

Fusion::Fusion(const Device& device, const BoundPlan& bound, std::span<const Op> ops, bool tune)
    : bound_(bound), ops_(ops), tune_(tune) {
  if (device.properties().major != 9) return;
  const bool always = bound.program().target.always_fuse;
  const std::span<const Op> body = ops.subspan(ops[0].as<MapOp>() != nullptr ? 1 : 0);
  if (is_pixel_product(body[0])) {
    add(body.size(), std::make_unique<hopper::FusedProduct>(bound, body));
  } else if (is_small_depthwise(body[0])) {
    add(body.size(), hopper::depthwise_kernel(bound, body));
  } else if (always || hopper::is_worth_compiling(restated_operands(body[0], bound), tune)) {
    add(body.size(), hopper::fused_convolution(bound, body, device.properties().multiProcessorCount));
  }
  // Each block of channels repeats a prologue, so only timing tells whether it pays.
  if (body.size() < ops.size() && (tune || always)) add(ops.size(), std::make_unique<hopper::FusedProduct>(bound, ops));
}

void Fusion::add(size_t ops, std::unique_ptr<FusedKernel> kernel) {
  if (kernel && !kernel->text().empty()) candidates_.push_back({ops, std::move(kernel)});
}

std::vector<std::string> Fusion::texts() const {
  std::vector<std::string> texts;
  texts.reserve(candidates_.size());
  for (const Candidate& candidate : candidates_) texts.push_back(candidate.kernel->text());
  return texts;
}

// The kernel's text identifies the Maps except for their sizes, so the tuner's key adds the shapes.
std::string Fusion::problem_of(const Candidate& candidate) const {
  std::string problem = fmt::format("fusion/{}/{}/{}", name_of(bound_.program().target.precision),
                                    fingerprint(candidate.kernel->text()), ops_.back().as<MapOp>()->domain.to_string());
  for (const Op& op : ops_) {
    const auto* convolution = op.as<ConvolutionOp>();
    if (convolution == nullptr) continue;
    problem += fmt::format("/{}/d{}g{}", op.inputs[0].shape.to_string(), join(convolution->geometry.dilation),
                           convolution->geometry.groups);
  }
  return problem;
}

void Fusion::replace_if_faster(Device& device, std::span<Launch> launches) const {
  constexpr const char* kUnfused = "unfused";
  for (const Candidate& candidate : candidates_) {
    const std::span<Launch> own = launches.last(candidate.ops);
    std::vector<Enqueue> each;
    std::ranges::transform(own, std::back_inserter(each), &Launch::enqueue);
    const Family unfused{kUnfused, [] { return 1; }, [&](int /*index*/) { return Launch{in_turn(each), kUnfused}; }};
    Launch chosen =
        *device.tuner().choose(problem_of(candidate), {family_of("fused", *candidate.kernel, device), unfused}, tune_);
    if (chosen.kernel == kUnfused) continue;
    std::ranges::fill(own, Launch::joined());
    own[0] = std::move(chosen);
  }
}

}  // namespace cortado::cuda
