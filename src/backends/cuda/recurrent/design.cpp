#include "backends/cuda/recurrent/design.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "backends/cuda/warp_products.h"

namespace cortado::cuda::recurrent {
namespace {

constexpr const char* kCells =
#include "recurrent_cells.inc"
    ;
constexpr const char* kPersistent =
#include "recurrent_persistent.inc"
    ;
constexpr const char* kStepwise =
#include "recurrent_stepwise.inc"
    ;

constexpr int kWarps = kThreads / 32, kSlabBytes = 64;
constexpr int kMostWeightRegisters = 160;   // of a thread's 255
constexpr int kMostSharedBytes = 96 << 10;  // which every card with these tensor cores has
constexpr int kMostStreams = 32;
constexpr size_t kMostDesigns = 4;

int divide_up(int a, int b) { return (a + b - 1) / b; }
int element_bytes(const Problem& p) { return static_cast<int>(size_of(p.dtype)); }
int rows_of(const Problem& p, int block_units) { return p.width() / p.units * block_units; }

// Both keep a warp's accesses in different banks.
int sum_pitch(const Problem& p, int block_units) { return divide_up(rows_of(p, block_units), 16) * 16 + 4; }
int state_pitch(const Problem& p) {
  return (divide_up(p.depth() * element_bytes(p), 2 * kSlabBytes) * 2 + 1) * kSlabBytes / element_bytes(p);
}

std::optional<Design> design_with(const Problem& p, int block_units, int row_splits, int multiprocessors) {
  Design d{.block_units = block_units, .row_splits = row_splits, .team_blocks = divide_up(p.units, block_units)};
  const int rows = rows_of(p, block_units), depth_splits = kWarps / row_splits,
            depth_bytes = p.depth() * element_bytes(p);
  const int row_tiles = divide_up(rows, 16 * row_splits), slabs = divide_up(depth_bytes, kSlabBytes * depth_splits);
  const int registers = row_tiles * slabs * (rows > 8 ? 8 : 4);
  if (registers > kMostWeightRegisters || registers + 4 * row_tiles > kMostWeightRegisters + 16 ||
      d.team_blocks > multiprocessors || block_units > 2 * kThreads) {
    return std::nullopt;
  }

  // A thread has two units of one stream.
  const int most_teams = multiprocessors / d.team_blocks,
            most_streams = std::min(2 * kThreads / block_units, kMostStreams);
  const int turns = divide_up(p.streams, most_teams * most_streams);
  d.streams = divide_up(p.streams, most_teams * turns);
  d.teams = std::min(most_teams, divide_up(p.streams, d.streams));
  const bool is_alone = d.team_blocks == 1;
  d.shared_bytes =
      d.streams * (depth_splits * sum_pitch(p, block_units) * 4 + (is_alone ? state_pitch(p) * element_bytes(p) : 0));
  if (d.shared_bytes > kMostSharedBytes) return std::nullopt;

  const int stream_tiles = divide_up(d.streams, 8), vectors = stream_tiles * slabs;
  const double read_bytes = 1.0 * row_splits * d.streams * depth_bytes;
  const double exchange = is_alone ? 16.0 * vectors : 700 + 700.0 * divide_up(vectors, 16) + read_bytes / 24;
  const double products = vectors * std::max(32.0, 16.0 * row_tiles);
  const double sums = 32.0 * stream_tiles * row_tiles + depth_splits * (8 + d.streams * rows / 32.0);
  d.step_cycles = turns * (exchange + products + sums + 500);
  return d;
}

}  // namespace

std::string cells_text(const Problem& p) {
  return fmt::format(
             "typedef {} Element;\nconstexpr int kUnits = {}, kGates = {};\n"
             "constexpr bool kIsGradient = {}, kIsExact = {};\n",
             name_of(p.dtype), p.units, p.gates, p.gradient, p.is_exact) +
         kCells;
}

std::vector<Design> persistent_designs(const Problem& problem, int multiprocessors) {
  std::vector<Design> designs;
  // Far more than any card's registers hold.
  constexpr int kMostUnits = 1 << 14;
  if (problem.is_exact || problem.units > kMostUnits) return designs;
  for (int block_units = 8; block_units == 8 || block_units < 2 * problem.units; block_units *= 2) {
    for (int row_splits = 1; row_splits <= kWarps; row_splits *= 2) {
      const int units = std::min(block_units, divide_up(problem.units, 8) * 8);
      if (const auto design = design_with(problem, units, row_splits, multiprocessors)) designs.push_back(*design);
    }
  }
  std::ranges::stable_sort(designs, {}, &Design::step_cycles);
  designs.resize(std::min(designs.size(), kMostDesigns));
  return designs;
}

double stepwise_cycles(const Problem& problem, int multiprocessors) {
  const double weight_bytes = 1.0 * problem.depth() * problem.width() * element_bytes(problem);
  return 9000 + weight_bytes / multiprocessors * (1.0 / 40 + problem.streams / 2500.0);
}

std::string persistent_text(const Problem& problem, const Design& design) {
  return cells_text(problem) + warp_products_text(problem.dtype) +
         fmt::format(
             "constexpr int kBlockUnits = {}, kStreams = {}, kRowSplits = {}, kSumPitch = {}, kStatePitch = {};\n",
             design.block_units, design.streams, design.row_splits, sum_pitch(problem, design.block_units),
             state_pitch(problem)) +
         kPersistent;
}

std::string stepwise_text(const Problem& problem) { return cells_text(problem) + kStepwise; }

}  // namespace cortado::cuda::recurrent
