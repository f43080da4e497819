#pragma once

#include <cstdint>
#include <string>

namespace cortado {

// The prototxt of a small training net that follows from the seed: convolutions, normalisation, pooling and
// unpooling, joins and cuts, with fan-out, in-place layers and several losses. A `smooth` net has no kinks, at which
// a rounding could send a gradient another way.
std::string random_net(uint64_t seed, bool smooth);
// The same with attention, norms of a sample, resizing, padding and broadcasting arithmetic among its layers.
std::string random_broadcasting_net(uint64_t seed, bool smooth);

}  // namespace cortado
