#pragma once

#include "backends/cpu/parallel.h"
#include "backends/cpu/simd.h"
#include "backends/cpu/tasks.h"
#include "kernels/grid.h"

namespace cortado::cpu {

// Runs the kernels of src/kernels, as kernels/grid.h describes, with kChannels to a cell where they divide.
// A kernel whose kWidth is above 1 is compiled for each instruction set.
template <int kChannels = 1>
class HostDevice {
 public:
  template <typename T>
  static constexpr int kLanes = kChannels;

  template <typename... Pointers>
  static bool can_use(int lanes, int channels, Pointers... /*addresses*/) {
    return channels % lanes == 0;
  }

  // `work` is as for parallel_for().
  explicit HostDevice(int64_t work) : work_(work) {}
  explicit HostDevice(const Op& op) : HostDevice(op.inputs[0].shape.count() + op.outputs[0].shape.count()) {}

  template <typename Kernel>
  Task launch(const char* name, const Kernel& kernel) const {
    auto run = &run_cells<Kernel>;
    if constexpr (requires {
                    requires Kernel::kWidth >
                    1;
                  })
      run = vectorised<&run_cells<Kernel>>();
    return {[kernel, run, work = work_] {
              parallel_for(kernel.grid().count(), work, [&](int64_t begin, int64_t end) { run(kernel, begin, end); });
            },
            name};
  }

 private:
  template <typename Kernel>
  static void run_cells(const Kernel& shared, int64_t begin, int64_t end) {
    const Kernel kernel = shared;  // a copy that no store can change, so its fields stay in registers
    const kernels::Grid grid = kernel.grid();
    kernels::Cell cell = kernels::CellFinder(grid)(static_cast<uint32_t>(begin));
    for (int64_t i = begin; i < end; ++i) {
      kernel(cell);
      if (++cell.group < grid.groups) continue;
      cell.group = 0;
      if (++cell.column < grid.columns) continue;
      cell.column = 0;
      if (++cell.row < grid.rows) continue;
      cell.row = 0;
      ++cell.image;
    }
  }

  int64_t work_;
};

}  // namespace cortado::cpu
