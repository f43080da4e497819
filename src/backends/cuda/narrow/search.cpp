#include "backends/cuda/narrow/search.h"

#include <algorithm>
#include <map>
#include <optional>

#include "backends/cuda/even_sizes.h"
#include "backends/cuda/narrow/cost.h"

namespace cortado::cuda::narrow {
namespace {

using kernels::divide_up;

// The warps of a block, and how many blocks a multiprocessor runs.
struct Occupancy {
  int warps, blocks;

  int registers() const { return std::min(2048 / (warps * blocks) / 8 * 8, 255); }
};
constexpr Occupancy kOccupancies[] = {{4, 2}, {8, 2}, {8, 1}, {4, 3}, {4, 4}, {16, 1}, {12, 1}};

constexpr int kMostLines = 16;                      // in a row of a tile
constexpr int64_t kMostCounted = int64_t{1} << 30;  // the kernels count in 32 bits

struct Footprint {
  int strips, planes, columns;
};

// For a row of so many lines: the one with the fewest tiles, and the one with the least halo.
std::vector<Footprint> footprints_of(const Problem& p, int lines) {
  const int pixels = lines * kLinePixels;
  const auto inputs = [&](int axis, int size) { return (size - 1) * p.lines[axis].stride + p.lines[axis].taps; };
  std::vector<Footprint> result;
  for (const double halo_weight : {0.1, 1.0}) {
    std::optional<std::pair<double, Footprint>> best;
    for (const int columns : even_sizes(p.length(2), pixels)) {
      for (const int planes : even_sizes(p.length(0), pixels / columns)) {
        const int64_t bundles = (p.strips - 1) / (pixels / columns / planes) + 1;
        const auto strips = static_cast<int>((p.strips - 1) / bundles + 1);
        const double cost = static_cast<double>(bundles) * divide_up(p.length(2), columns) *
                            divide_up(p.length(0), planes) *
                            (pixels + halo_weight * strips * inputs(0, planes) * (inputs(2, columns) + 2));
        if (!best || cost < best->first) best = {cost, {strips, planes, columns}};
      }
    }
    const Footprint& found = best->second;
    if (result.empty() || found.columns != result[0].columns || found.planes != result[0].planes)
      result.push_back(found);
  }
  return result;
}

int registers_of(const Problem& p, const Sizes& s) {
  constexpr int kOthers = 40;
  const Line& rows = p.lines[1];
  const int words = p.dtype == DType::kF32 ? 2 : 1;
  if (p.is_weight_gradient) {
    return 4 * s.runs * rows.taps * s.sheaves +
           2 * words * s.runs * std::min(s.warp_rows, divide_up(rows.taps, rows.stride)) + 5 * words * s.sheaves +
           kOthers;
  }
  return 4 * s.runs * s.warp_rows + 2 * s.runs * std::min(rows.taps, (s.warp_rows - 1) * rows.stride + 1) + kOthers;
}

class Search {
 public:
  Search(const Problem& problem, const Resources& resources) : p_(problem), resources_(resources) {}

  // The best for each occupancy, since the model errs most between those.
  std::vector<Design> run() {
    for (int lines = 1; lines <= kMostLines; ++lines) footprints_.push_back(footprints_of(p_, lines));
    std::map<double, Design> found;  // by time, so that equal ones count once
    for (const Occupancy occupancy : kOccupancies) {
      occupancy_ = occupancy;
      best_.reset();
      try_channels();
      if (best_) found.insert(*best_);
    }
    std::vector<Design> designs;
    for (const auto& [milliseconds, design] : found) {
      if (designs.size() < kMostDesigns) designs.push_back(design);
    }
    return designs;
  }

 private:
  void try_channels() {
    constexpr int kMostRuns = 8, kMostVectors = 8, kWideEnough = 16;
    Sizes s{.resident_blocks = occupancy_.blocks};
    for (; s.joined <= p_.groups; s.joined *= 2) {
      // A thread stores pairs of channels.
      if (s.joined * p_.output.group % 2 != 0) continue;
      for (const int runs : even_sizes(p_.output_runs(s.joined), kMostRuns)) {
        for (const int vectors : even_sizes(p_.input_vectors(s.joined), kMostVectors)) {
          s.runs = runs, s.vectors = vectors;
          p_.is_weight_gradient ? try_teams(s) : try_storeys(s);
        }
      }
      if (s.joined * std::max(p_.input.group, p_.output.group) >= kWideEnough) break;
    }
  }

  void try_storeys(Sizes s) {
    constexpr int kMostRows = 12;
    for (s.storeys = 1; s.storeys <= 4; s.storeys *= 2) {
      int tried = 0;
      for (const int rows : even_sizes(divide_up(p_.length(1), s.storeys), kMostRows)) {
        s.warp_rows = rows;
        if (registers_of(p_, s) > occupancy_.registers()) continue;
        if (try_footprints(s, occupancy_.warps / s.storeys) && ++tried == 3) break;
      }
    }
  }

  void try_teams(Sizes s) {
    constexpr int kMostSheaves = 8, kMostRows = 16;
    const int sheaves = divide_up(p_.lines[0].taps * p_.lines[2].taps * s.vectors * p_.vector(), 16);
    for (const int each : even_sizes(sheaves, kMostSheaves)) {
      s.sheaves = each, s.teams = occupancy_.warps / divide_up(sheaves, each);
      if (s.teams == 0) break;
      int tried = 0;
      for (const int rows : even_sizes(p_.length(1), kMostRows)) {
        s.warp_rows = rows;
        if (registers_of(p_, s) > occupancy_.registers()) continue;
        bool fits = false;
        for (int lines = s.teams; lines <= kMostLines && try_footprints(s, lines); lines *= 2) fits = true;
        if (fits && ++tried == 4) break;
      }
    }
  }

  // These two say whether anything fitted.
  bool try_footprints(Sizes s, int lines) {
    bool fits = false;
    for (const Footprint& footprint : footprints_[lines - 1]) {
      s.strips = footprint.strips, s.planes = footprint.planes, s.columns = footprint.columns;
      Design design(p_, s);
      fits = try_design(design) || fits;
      // Few tiles leave the card idle, unless their sums are split.
      const int64_t splits = std::min<int64_t>(resident_blocks() / (design.blocks() * design.tiles), design.chunks);
      if (p_.is_weight_gradient || splits < 2) continue;
      Sizes split = s;
      split.splits = divide_up(design.chunks, divide_up(design.chunks, static_cast<int>(splits)));
      design = Design(p_, split);
      try_design(design);
    }
    return fits;
  }

  int64_t resident_blocks() const { return int64_t{resources_.multiprocessors} * occupancy_.blocks; }

  bool try_design(Design& d) {
    constexpr int kReservedBytes = 1024, kMostBlocks = 65535;
    const int room = (resources_.shared_bytes + kReservedBytes) / occupancy_.blocks - kReservedBytes;
    d.sizes.keeps_weights = true;
    d.sizes.keeps_weights = d.shared_bytes() <= room;
    if (d.shared_bytes() > room || d.blocks() > kMostBlocks || d.tiles * d.chunks > kMostCounted) return false;
    ++d.sizes.stages;
    if (d.shared_bytes() > room) --d.sizes.stages;

    const int64_t scratch = std::min<int64_t>(resources_.scratch_bytes, kMostCounted);
    if (d.fragment_bytes() + d.partial_bytes() > scratch) return false;
    const int64_t most_parts = p_.is_weight_gradient ? std::min(d.tiles, scratch / d.partial_bytes()) : d.tiles;
    // Where one part takes much of the card, several rounds of blocks may leave less of it idle.
    for (const int rounds : {1, 3}) {
      const int64_t parts = std::clamp<int64_t>(rounds * resident_blocks() / d.blocks(), 1, most_parts);
      d.sizes.parts = static_cast<int>((d.tiles - 1) / ((d.tiles - 1) / parts + 1) + 1);
      const double milliseconds = estimated_milliseconds(d, resources_.multiprocessors);
      if (!best_ || milliseconds < best_->first) best_ = {milliseconds, d};
      if (d.blocks() * 8 <= resident_blocks()) break;
    }
    return true;
  }

  const Problem& p_;
  const Resources& resources_;
  std::vector<std::vector<Footprint>> footprints_;  // by the lines of a row
  Occupancy occupancy_{};
  std::optional<std::pair<double, Design>> best_;
};

}  // namespace

std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, const Resources& resources) {
  if (!is_covered(c)) return {};
  const Problem problem(c);
  return problem.strips <= kMostCounted ? Search(problem, resources).run() : std::vector<Design>();
}

}  // namespace cortado::cuda::narrow
