#include "rewrites/map_composer.h"

#include <algorithm>
#include <utility>

namespace cortado {
namespace {

Node renumbered(Node node, const std::vector<int>& numbers) {
  for (int* operand : {&node.a, &node.b, &node.c}) {
    if (*operand >= 0) *operand = numbers[*operand];
  }
  return node;
}

template <typename T>
int intern(std::vector<T>& items, const T& item) {
  const auto index = std::find(items.begin(), items.end(), item) - items.begin();
  if (index == static_cast<int64_t>(items.size())) items.push_back(item);
  return static_cast<int>(index);
}

}  // namespace

int MapComposer::add(Node node, const View* view) {
  if (view != nullptr) node.slot = intern(op_.inputs, *view);
  return intern(map_.nodes, node);
}

std::vector<int> MapComposer::append(const Op& source, const std::function<int(const View&)>& replace_load) {
  const Expression& nodes = source.as<MapOp>()->nodes;
  std::vector<int> numbers;
  numbers.reserve(nodes.size());
  map_.nodes.reserve(map_.nodes.size() + nodes.size());
  op_.inputs.reserve(op_.inputs.size() + source.inputs.size());
  for (const Node& node : nodes) {
    const View* view = node.slot >= 0 ? &source.inputs[node.slot] : nullptr;
    const int replacement = node.fn == Fn::kLoad && replace_load ? replace_load(*view) : -1;
    numbers.push_back(replacement >= 0 ? replacement : add(renumbered(node, numbers), view));
  }
  return numbers;
}

void MapComposer::absorb(const Op& source, const std::function<int(const View&)>& replace_load) {
  const std::vector<int> numbers = append(source, replace_load);
  const MapOp& guest = *source.as<MapOp>();
  map_.reduced_axes |= guest.reduced_axes;
  for (const MapOp::Result& result : guest.results) map_.results.push_back({numbers[result.node], result.reduction});
  op_.outputs.insert(op_.outputs.end(), source.outputs.begin(), source.outputs.end());
}

Op empty_map_like(const Op& model) {
  return {.kind = MapOp{model.as<MapOp>()->domain}, .layer = model.layer, .stage = model.stage};
}

Op copy_op(const View& from, const View& to, const Op& origin) {
  return {.kind = MapOp{to.shape, {Node{.fn = Fn::kLoad, .slot = 0}}, {{0}}},
          .inputs = {from},
          .outputs = {to},
          .layer = origin.layer,
          .stage = origin.stage};
}

std::vector<bool> needed_nodes(const Op& op, const std::function<bool(const View&)>& keep) {
  const MapOp& map = *op.as<MapOp>();
  std::vector<bool> needed(map.nodes.size());
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (keep(op.outputs[i])) needed[map.results[i].node] = true;
  }
  for (size_t i = map.nodes.size(); i-- > 0;) {
    for (const int operand : {map.nodes[i].a, map.nodes[i].b, map.nodes[i].c}) {
      if (needed[i] && operand >= 0) needed[operand] = true;
    }
  }
  return needed;
}

void trim_map(Op& op, const std::function<bool(const View&)>& keep) {
  MapOp& map = *op.as<MapOp>();
  const std::vector<bool> needed = needed_nodes(op, keep);
  bool reduces = false;
  for (size_t i = op.outputs.size(); i-- > 0;) {
    if (keep(op.outputs[i])) {
      reduces = reduces || map.results[i].reduction != Reduction::kNone;
    } else {
      op.outputs.erase(op.outputs.begin() + static_cast<int64_t>(i));
      map.results.erase(map.results.begin() + static_cast<int64_t>(i));
    }
  }
  if (!reduces) map.reduced_axes = 0;
  if (std::find(needed.begin(), needed.end(), false) == needed.end()) return;

  const Expression nodes = std::exchange(map.nodes, {});
  std::vector<View> inputs = std::exchange(op.inputs, {});
  map.nodes.reserve(nodes.size());
  op.inputs.reserve(inputs.size());
  std::vector<int> numbers(nodes.size(), -1);
  std::vector<int> slots(inputs.size(), -1);
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!needed[i]) continue;
    Node node = renumbered(nodes[i], numbers);
    if (node.slot >= 0) {
      if (slots[node.slot] < 0) {
        slots[node.slot] = static_cast<int>(op.inputs.size());
        op.inputs.push_back(std::move(inputs[node.slot]));
      }
      node.slot = slots[node.slot];
    }
    numbers[i] = static_cast<int>(map.nodes.size());
    map.nodes.push_back(node);
  }
  for (MapOp::Result& result : map.results) result.node = numbers[result.node];
}

bool is_gathered(const MapOp& map, size_t slot) {
  return std::any_of(map.nodes.begin(), map.nodes.end(),
                     [&](const Node& node) { return node.fn == Fn::kGather && node.slot == static_cast<int>(slot); });
}

}  // namespace cortado
