#pragma once

#include <cstdint>
#include <string>

namespace cortado {

// A few residual, inverted, dense and squeeze-and-excitation blocks, with the channels that fused convolutions take.
// A smooth one has no ReLU.
std::string random_blocks(uint64_t seed, bool smooth);
// The same with max pooling after BatchNorm, and with strided residual blocks.
std::string random_shrinking_blocks(uint64_t seed, bool smooth);

}  // namespace cortado
