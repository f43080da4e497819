#include "backends/cuda/hazards.h"

#include <algorithm>
#include <map>

namespace cortado::cuda {
namespace {

// Who last wrote each byte of memory, and who has read it since.
class AccessHistory {
 public:
  void access(const std::byte* begin, int64_t bytes, bool writes, int at, std::vector<int>& waits) {
    if (bytes == 0) return;
    const auto end = split_at(begin + bytes);
    for (auto range = split_at(begin); range != end; ++range) {
      Accesses& accesses = range->second;
      if (accesses.writer >= 0) waits.push_back(accesses.writer);
      if (writes) {
        waits.insert(waits.end(), accesses.readers.begin(), accesses.readers.end());
        accesses = {at, {}};
      } else {
        accesses.readers.push_back(at);
      }
    }
  }

 private:
  struct Accesses {
    int writer = -1;
    std::vector<int> readers;
  };
  using Ranges = std::map<const std::byte*, Accesses>;  // each reaches to the next

  Ranges::iterator split_at(const std::byte* address) {
    return ranges_.try_emplace(address, std::prev(ranges_.upper_bound(address))->second).first;
  }

  Ranges ranges_{{nullptr, {}}};
};

}  // namespace

std::vector<std::vector<int>> find_waits(const BoundPlan& bound, std::span<const Launch> launches) {
  const Program& program = bound.program();
  const int op_count = static_cast<int>(program.ops.size());
  const size_t words = op_count / 64 + 1;
  std::vector<uint64_t> ancestors(op_count * words);  // a row of bits for each op
  std::vector<std::vector<int>> result(op_count);
  AccessHistory history;
  for (int at = 0; at < op_count; ++at) {
    if (launches[at].joins_previous) {
      result[at] = {at - 1};
      continue;
    }
    std::vector<int> waits;
    const auto access = [&](const std::vector<View>& views, bool writes) {
      for (const View& view : views) {
        if (view.is_index()) continue;
        history.access(bound.addresses[view.buffer], program.buffers[view.buffer].bytes(), writes, at, waits);
      }
    };
    int end = at + 1;
    while (end < op_count && launches[end].joins_previous) ++end;
    for (const Op& op : std::span(program.ops).subspan(at, end - at)) {
      access(op.inputs, false);
      access(op.outputs, true);
      if (!launches[at].uses_own_workspace || op.workspace == kNoBuffer) continue;
      history.access(bound.addresses[op.workspace], program.buffers[op.workspace].bytes(), true, at, waits);
    }
    history.access(bound.scratch(at).data(), launches[at].scratch_bytes, true, at, waits);

    std::sort(waits.rbegin(), waits.rend());
    uint64_t* own = &ancestors[at * words];
    for (const int earlier : waits) {
      const uint64_t bit = uint64_t{1} << (earlier % 64);
      if (earlier == at || (own[earlier / 64] & bit) != 0) continue;
      result[at].push_back(earlier);
      own[earlier / 64] |= bit;
      for (size_t word = 0; word < words; ++word) own[word] |= ancestors[earlier * words + word];
    }
  }
  return result;
}

}  // namespace cortado::cuda
