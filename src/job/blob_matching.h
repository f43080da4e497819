#pragma once

#include <string>
#include <vector>

#include "formats/weights/model_file.h"
#include "net/net.h"

namespace cortado {

// Whether the layer is the first to use that blob of its own, and so the one under which a model stores it.
bool owns_blob(const Net& net, int layer, size_t blob);

// The blobs of `stored`, which is a layer of `weights`, in the order of the net's layer. Shared blobs at the end may be
// missing. Throws a UserError that names `file` and the likely cause if they do not fit.
std::vector<const StoredBlob*> match_blobs(const Weights& weights, const StoredLayer& stored, const std::string& file,
                                           const Net& net, int layer);

}  // namespace cortado
