#pragma once

#include "backends/cuda/device.h"
#include "backends/cuda/map_source.h"
#include "backends/cuda/operands.h"

namespace cortado::cuda {

// A MapOp whose kernel is written, but perhaps not yet compiled.
struct GeneratedMap {
  MapSchedule schedule;
  MapSource source;

  GeneratedMap(const BoundPlan& bound, const Op& op)
      : schedule(schedule_map(bound, op)), source(write_map_source(bound, op, schedule)) {}

  int threads() const { return schedule.block_places * schedule.block_rows; }
  // Shares the work among blocks, of which `wave` run at once, and sets the launcher's numbers.
  dim3 share_out(const MapOp& map, int64_t wave);
};

Launch prepare_map(Device& device, GeneratedMap generated, const Operands& operands);

// Merges the partial results of a reduction, if it is split. `text` is the source's own, or one that includes it.
std::function<void(cudaStream_t)> prepare_finish(Device& device, const std::string& text, const MapSource& source);

}  // namespace cortado::cuda
