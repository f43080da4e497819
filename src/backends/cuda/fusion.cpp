#include "backends/cuda/fusion.h"

#include <fmt/core.h>

#include <vector>

#include "backends/cuda/disk_cache.h"
#include "backends/cuda/hopper/depthwise.h"
#include "backends/cuda/hopper/product.h"
#include "ir/fusion.h"

namespace cortado::cuda {

Fusion::Fusion(const Device& device, const BoundPlan& bound, std::span<const Op> ops) : bound_(bound), ops_(ops) {
  if (device.properties().major != 9) return;
  kernel_ = is_pixel_product(ops[0]) ? std::make_unique<hopper::FusedProduct>(bound, ops)
                                     : hopper::depthwise_kernel(bound, ops);
}

std::string Fusion::text() const { return kernel_ ? kernel_->text() : ""; }

void Fusion::replace_if_faster(Device& device, std::span<Launch> launches, bool tune) const {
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
  Launch chosen = *device.tuner().choose(problem, {family_of("fused", *kernel_, device), unfused}, tune);
  if (chosen.kernel == kUnfused) return;
  for (Launch& launch : launches) launch = {[](cudaStream_t /*stream*/) {}, "fused"};
  launches[0] = std::move(chosen);
}

}  // namespace cortado::cuda
