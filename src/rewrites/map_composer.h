#pragma once

#include <functional>
#include <vector>

#include "ir/program.h"

namespace cortado {

// The most that one fused kernel holds, which keeps it within the GPU's registers and argument space.
constexpr size_t kMostMapOperands = 20;
constexpr size_t kMostMapNodes = 128;

// Adds nodes to a MapOp, sharing equal nodes and equal inputs.
class MapComposer {
 public:
  explicit MapComposer(Op& op) : op_(op), map_(*op.as<MapOp>()) {}

  // `view` is the input that the node reads, if any.
  int add(Node node, const View* view = nullptr);

  // Copies the nodes of `source`, which has the same domain, and returns their new numbers. `replace_load` may give a
  // node to use in place of a load, or -1.
  std::vector<int> append(const Op& source, const std::function<int(const View&)>& replace_load);
  // The same, and takes over its results.
  void absorb(const Op& source, const std::function<int(const View&)>& replace_load);

 private:
  Op& op_;
  MapOp& map_;
};

// A MapOp with the domain, layer and stage of `model`, and nothing in it.
Op empty_map_like(const Op& model);
// Copies `from` to `to`, on behalf of `origin`'s layer.
Op copy_op(const View& from, const View& to, const Op& origin);

// Which nodes the results need for which `keep` holds.
std::vector<bool> needed_nodes(const Op& op, const std::function<bool(const View&)>& keep);
// Removes the results for which `keep` is false, and the nodes and inputs that no other result needs.
void trim_map(Op& op, const std::function<bool(const View&)>& keep);

// Whether the op reads input `slot` at places that depend on values.
bool is_gathered(const MapOp& map, size_t slot);

}  // namespace cortado
