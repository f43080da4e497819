#pragma once

#include "backends/cuda/device.h"
#include "backends/cuda/hopper/kernel_source.h"

// The ways to run a convolution on Hopper's own kernels, within `limit` bytes of scratch. None applies on other cards.
namespace cortado::cuda::hopper {

Family halo_family(Device& device, const Operands& operands, int64_t limit, Suitability suitability);
Family stacked_rows_family(Device& device, const Operands& operands, int64_t limit);
Family split_sums_family(Device& device, const Operands& operands, int64_t limit);
Family outer_products_family(Device& device, const Operands& operands, int64_t limit);
Family tapwise_family(Device& device, const Operands& operands, int64_t limit);

// What the first two are likely to compile.
std::vector<std::string> halo_kernel_texts(const Device& device, const Operands& operands, int64_t limit, bool tune);

}  // namespace cortado::cuda::hopper
