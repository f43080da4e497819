#include "backends/cuda/recurrent/wide.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cuda/hopper/parts.h"
#include "backends/cuda/recurrent/wide_arguments.h"
#include "backends/recurrence_operands.h"
#include "ir/recurrent_ops.h"

namespace cortado::cuda::recurrent {
namespace {

using hopper::divide_up;
using hopper::kLineBytes;
using hopper::line_of;

constexpr const char* kKernel =
#include "recurrent_wide.inc"
    ;

constexpr int kGates = 4, kMostStreams = hopper::kWarpgroupChannels;
constexpr size_t kMostDesigns = 3;

std::optional<WideDesign> design_with(const Problem& p, int block_units, int chains, int multiprocessors) {
  const int columns = kGates * block_units, chunks = divide_up(p.units, line_of(p.dtype));
  WideDesign d{.block_units = block_units,
               .team_blocks = p.gradient ? kGates * divide_up(p.units, columns) : divide_up(p.units, block_units),
               .chains = chains};
  if (d.team_blocks > multiprocessors) return std::nullopt;
  d.streams = divide_up(p.streams, multiprocessors / d.team_blocks * chains);
  if (d.streams > kMostStreams) return std::nullopt;
  d.teams = divide_up(p.streams, d.streams * chains);
  d.slot_bytes = hopper::swizzle_aligned(d.streams * kLineBytes);
  const int weight_bytes = std::max(chunks * columns, kMostStreams) * kLineBytes;
  d.slots = std::min((hopper::kTileMemoryBytes - weight_bytes) / chains / d.slot_bytes, std::clamp(chunks, 2, 16));
  if (d.slots < 2) return std::nullopt;
  d.shared_bytes = chains * d.slots * d.slot_bytes + weight_bytes + hopper::kSwizzleAlignment;

  // These are fitted to an H200. The products wait for shared memory, or for a ring that is too short for the time that
  // a copy takes.
  constexpr double kCopyCycles = 1300;
  const double chunk = std::max(kMostStreams + columns + d.streams + 0.0, kCopyCycles / d.slots);
  const double waits = (p.gradient ? 7000 : 4000) + 40.0 * block_units + 16.0 * d.streams;
  d.step_cycles = std::max(waits + chunks * chunk, chains * chunks * chunk) + 700 * (chains - 1);
  return d;
}

hopper::TensorMap map_of(const Problem& p, const void* address, int rows, int in_box) {
  const int64_t element = size_of(p.dtype), row = p.depth() * element;
  return hopper::map_for_boxes(static_cast<std::byte*>(const_cast<void*>(address)), p.dtype,
                               {{{p.units, element, line_of(p.dtype)},
                                 {p.depth() / p.units, p.units * element},
                                 {rows, row, in_box},
                                 {1, rows * row},
                                 {1, rows * row}}},
                               true, hopper::Use::kLoads);
}

}  // namespace

std::vector<WideDesign> wide_designs(const Problem& problem, int multiprocessors) {
  std::vector<WideDesign> designs;
  if (problem.is_exact || problem.gates != kGates) return designs;
  // Larger blocks would take more registers than their threads have.
  for (const auto& [block_units, chains] : {std::pair(8, 1), {8, 2}, {16, 1}, {16, 2}, {24, 1}}) {
    if (const auto design = design_with(problem, block_units, chains, multiprocessors)) designs.push_back(*design);
  }
  std::ranges::stable_sort(designs, {}, &WideDesign::step_cycles);
  designs.resize(std::min(designs.size(), kMostDesigns));
  return designs;
}

std::string wide_text(const Problem& problem, const WideDesign& design) {
  const int columns = kGates * design.block_units;
  return hopper::preamble({problem.dtype, columns, columns, false}, {{"kBlockUnits", design.block_units},
                                                                     {"kTeamBlocks", design.team_blocks},
                                                                     {"kChains", design.chains},
                                                                     {"kStreams", design.streams},
                                                                     {"kSlots", design.slots},
                                                                     {"kSlotBytes", design.slot_bytes}}) +
         cells_text(problem) + kKernel;
}

Launch prepare_wide(Device& device, const Operands& operands, const Problem& problem, const WideDesign& design) {
  Kernel kernel = device.compiler().get(wide_text(problem, design), "run_steps");
  kernel.reserve_shared_memory(design.shared_bytes);
  const RecurrenceWorkspace workspace(operands.op, /*gpu=*/true);
  WideArguments a{.p = recurrence_operands(operands.op, operands.bound),
                  .arrivals = reinterpret_cast<Arrivals*>(operands.scratch.data()),
                  .parts = reinterpret_cast<float*>(operands.scratch.data() + workspace.products)};
  a.weights = map_of(problem, a.p.weights, problem.width(), design.block_units);
  a.results = map_of(problem, a.p.results, a.p.steps * problem.streams, design.streams);
  if (!problem.gradient) a.first_hidden = map_of(problem, a.p.first_hidden, problem.streams, design.streams);
  const int blocks = design.teams * design.team_blocks;
  const auto enqueue = [=](cudaStream_t stream) {
    CORTADO_CUDA_CHECK(cudaMemsetAsync(a.arrivals, 0, sizeof(Arrivals) * blocks * design.chains * 2, stream));
    kernel.launch_together(blocks, design.chains * kChainThreads, &a, stream);
  };
  return {enqueue,
          fmt::format("wide, {} teams of {} blocks, {} chains of {} streams", design.teams, design.team_blocks,
                      design.chains, design.streams),
          workspace.bytes};
}

}  // namespace cortado::cuda::recurrent
