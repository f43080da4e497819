#include <algorithm>
#include <map>

#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// Kernels over so few elements cost only their launch. Each thread has one element, so registers are no limit.
constexpr int64_t kSmallDomain = 4096;
constexpr size_t kMostBundledOperands = 64;

bool is_small_store(const Program& program, const Op& op) {
  const MapOp* map = op.as<MapOp>();
  return map != nullptr && map->reduced_axes == 0 && map->domain.count() <= kSmallDomain &&
         std::all_of(op.outputs.begin(), op.outputs.end(),
                     [&](const View& view) { return program.buffers[view.buffer].storage == Storage::kState; });
}

bool overwrites_input_of(const Op& op, const Op& reader) {
  return std::any_of(op.outputs.begin(), op.outputs.end(), [&](const View& written) {
    return std::any_of(reader.inputs.begin(), reader.inputs.end(),
                       [&](const View& read) { return read.buffer == written.buffer; });
  });
}

size_t operands_of(const Op& op) { return op.inputs.size() + op.outputs.size(); }

}  // namespace

// Nothing reads state after it is stored, so a store can wait for the next of its size and join that.
void bundle_small_stores(Program& program) {
  std::map<std::pair<std::vector<int64_t>, Stage>, Op*> waiting;  // by domain and stage
  for (Op& op : program.ops) {
    std::erase_if(waiting, [&](const auto& entry) { return overwrites_input_of(op, *entry.second); });
    if (!is_small_store(program, op)) continue;
    Op*& earlier = waiting[{op.as<MapOp>()->domain.to_vector(), op.stage}];
    if (earlier != nullptr && operands_of(*earlier) + operands_of(op) <= kMostBundledOperands) {
      MapComposer(*earlier).absorb(op, nullptr);
      op = std::move(*earlier);
      earlier->outputs.clear();
    }
    earlier = &op;
  }
  std::erase_if(program.ops, [](const Op& op) { return op.outputs.empty(); });
}

}  // namespace cortado
