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
  if (is_pixel_product(ops[0])) {
    kernel_ = std::make_unique<hopper::FusedProduct>(bound, ops);
  } else if (is_small_depthwise(ops[0])) {
    kernel_ = hopper::depthwise_kernel(bound, ops);
  } else if (bound.program().target.always_fuse ||
             hopper::is_worth_compiling(kernel_operands(*ops[0].as<ConvolutionOp>(), ops[0], bound), tune)) {
    kernel_ = hopper::fused_convolution(bound, ops, device.properties().multiProcessorCount);
  }
}

std::string Fusion::text() const { return kernel_ ? kernel_->text() : ""; }

void Fusion::replace_if_faster(Device& device, std::span<Launch> launches) const {
  if (text().empty()) return;
  constexpr const char* kUnfused = "unfused";
  const auto one_by_one = [each = std::vector(launches.begin(), launches.end())](cudaStream_t stream) {
    for (const Launch& launch : each) launch.enqueue(stream);
  };
  const Family unfused{kUnfused, [] { return 1; }, [&](int /*index*/) { return Launch{one_by_one, kUnfused}; }};

  // The kernel's text identifies the epilogue except for its sizes, so the tuner's key adds the shapes.
  std::string problem = fmt::format("fusion/{}/{}/{}", name_of(bound_.program().target.precision), fingerprint(text()),
                                    ops_[0].outputs[0].shape.to_string());
  for (const Op& op : ops_.first(ops_.size() - 1)) problem += fmt::format("/{}", op.inputs[0].shape.to_string());
  const ConvolutionGeometry& g = ops_[0].as<ConvolutionOp>()->geometry;
  problem += fmt::format("/d{}g{}", join(g.dilation), g.groups);
  Launch chosen = *device.tuner().choose(problem, {family_of("fused", *kernel_, device), unfused}, tune_);
  if (chosen.kernel == kUnfused) return;
  std::ranges::fill(launches, Launch::joined());
  launches[0] = std::move(chosen);
}

}  // namespace cortado::cuda
