#pragma once

#include <cstddef>
#include <vector>

#include "net/net.h"

namespace cortado {

// Keeps sources that belong together in step, such as images from one layer and their labels from another. It gives the
// layers that read records their salts and their order, and tells them which of their tops are labels. Where two cannot
// stay in step, it warns or throws a UserError. The layers are wired, and not yet set up.
void pair_sources(std::vector<NetLayer>& layers, size_t blobs, const NetOptions& options);

}  // namespace cortado
