#pragma once

#include <compare>
#include <map>
#include <vector>

#include "layers/target_flow.h"
#include "net/net.h"

namespace cortado {

// One top of a layer that reads records.
struct SourceTop {
  int layer = 0, top = 0;  // in Net::layers(), and among that layer's tops
  auto operator<=>(const SourceTop& other) const = default;
};

// A loss or score compares `target` with what the net makes of `input`, which another layer reads.
struct SourcePair {
  SourceTop input, target;
  // Nothing else enters the comparison. Otherwise the input might be noise or a background, unrelated to the target.
  bool is_certain = false;
};

struct SourceUses {
  std::map<SourceTop, TargetUse> targets;
  std::vector<SourcePair> pairs;
};

// Follows the tops of the layers `sources` through a wired net to its losses and scores.
SourceUses find_source_uses(const std::vector<NetLayer>& layers, size_t blobs, const std::vector<int>& sources);

}  // namespace cortado
