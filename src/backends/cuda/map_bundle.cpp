#include "backends/cuda/map_bundle.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/map_bundle_arguments.h"
#include "ir/fusion.h"

namespace cortado::cuda {
namespace {

constexpr const char* kPrelude =
#include "map_bundle_prelude.inc"
    ;

constexpr const char* kKernel = R"(
extern "C" __global__ void __launch_bounds__({}, 2) bundle(const GRID_CONSTANT cortado::cuda::BundleArguments b) {{
  int i = 0;
  while (i + 1 < b.count && b.maps[i + 1].first_block <= blockIdx.x) ++i;
  const cortado::cuda::BundledMap map = b.maps[i];
  if (threadIdx.x >= map.threads) return;
  const unsigned index = blockIdx.x - map.first_block;
  const uint2 block = make_uint2(index % map.blocks_across, index / map.blocks_across);
  switch (map.kind) {{
{}  }}
}}
)";

bool writes_memory_of(const BoundPlan& bound, const Op& op, const Op& other) {
  const auto end_of = [&](const View& view) {
    return bound.addresses[view.buffer] + bound.program().buffers[view.buffer].bytes();
  };
  return std::ranges::any_of(op.outputs, [&](const View& written) {
    const auto overlaps = [&](const View& view) {
      return !view.is_index() && bound.addresses[view.buffer] < end_of(written) &&
             bound.addresses[written.buffer] < end_of(view);
    };
    return std::ranges::any_of(other.inputs, overlaps) || std::ranges::any_of(other.outputs, overlaps);
  });
}

// How many ops from `first` on can go into one bundle.
size_t bundled_from(size_t first, const std::map<size_t, GeneratedMap>& maps, const BoundPlan& bound) {
  const std::vector<Op>& ops = bound.program().ops;
  size_t at = first;
  for (size_t words = 0; at < std::min(ops.size(), first + kMostBundledMaps) && is_small_map(bound.program(), at);
       ++at) {
    const auto clashes = [&](const Op& earlier) {
      return writes_memory_of(bound, earlier, ops[at]) || writes_memory_of(bound, ops[at], earlier);
    };
    words += maps.at(at).source.packed_arguments().size();
    if (words > kBundleWords || std::any_of(&ops[first], &ops[at], clashes)) break;
  }
  return at - first;
}

}  // namespace

std::map<size_t, MapBundle> MapBundle::take_from(std::map<size_t, GeneratedMap>& maps, const BoundPlan& bound) {
  const std::vector<Op>& ops = bound.program().ops;
  std::map<size_t, MapBundle> bundles;
  for (size_t first = 0, count = 0; first < ops.size(); first += std::max<size_t>(count, 1)) {
    count = bundled_from(first, maps, bound);
    if (count < 2) continue;
    std::vector<Member> members;
    for (size_t at = first; at < first + count; ++at) {
      members.push_back({ops[at].as<MapOp>(), std::move(maps.extract(at).mapped())});
    }
    bundles.emplace(first, MapBundle(std::move(members)));
  }
  return bundles;
}

// The texts are sorted, so that bundles of the same kinds of Map share one kernel.
MapBundle::MapBundle(std::vector<Member> members) : members_(std::move(members)), text_(kPrelude) {
  std::map<std::string, int> kinds;
  for (const Member& member : members_) kinds[member.map.source.callable_text()];
  std::string cases;
  for (int next = 0; auto& [text, kind] : kinds) {
    kind = next++;
    text_ += fmt::format("namespace kind{} {{\n{}}}\n", kind, text);
    cases += fmt::format(
        "    case {0}: return kind{0}::run(reinterpret_cast<const kind{0}::Arguments&>(b.words[map.first_word]), "
        "block);\n",
        kind);
  }
  text_ += fmt::format(kKernel, kMapThreads, cases);
  for (Member& member : members_) member.kind = kinds.at(member.map.source.callable_text());
}

Launch MapBundle::prepare(Device& device) && {
  const Kernel kernel = device.compiler().get(text_, "bundle");
  // Together they fill the card, so each can give its threads more rows.
  const int64_t wave = device.properties().multiProcessorCount * kernel.resident_blocks(kMapThreads) /
                       std::min<int64_t>(std::ssize(members_), 4);
  BundleArguments arguments{};
  int blocks = 0, words = 0;
  for (Member& member : members_) {
    const dim3 grid = member.map.share_out(*member.op, std::max<int64_t>(wave, 1));
    arguments.maps[arguments.count++] = {blocks, static_cast<int>(grid.x), member.map.threads(), member.kind, words};
    for (const uint64_t word : member.map.source.packed_arguments()) arguments.words[words++] = word;
    blocks += static_cast<int>(grid.x * grid.y);
  }
  return {[=](cudaStream_t stream) { kernel.launch(blocks, kMapThreads, &arguments, stream, true); },
          fmt::format("{} Maps in {} blocks", members_.size(), blocks)};
}

}  // namespace cortado::cuda
