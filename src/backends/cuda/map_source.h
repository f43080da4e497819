#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/cuda/map_schedule.h"

namespace cortado::cuda {

// Places that one block of the `finish` kernel merges.
constexpr int kFinishPlaces = 8;
constexpr int kMostFinishThreads = 512;

// The CUDA text of a MapOp, and the arguments for it. All sizes, strides and constants are arguments, so one text
// serves every op with the same expression, types and pattern of broadcasts.
//
// It defines the kernel `map`, with places along the grid's x and rows along its y. If a reduction is split along y,
// the kernel `finish` merges the blocks' partial results.
struct MapSource {
  // Set by the launcher, as the first of `numbers`.
  enum Number {
    kBlockPlaces,
    kBlockRows,
    kBlockStep,  // a thread's first row is blockIdx.y * kBlockStep + its row in the block
    kRowStep,    // then it goes on in steps of this,
    kBlockSpan,  // for this many rows from the block's first
    kSplits,
    kBackwards,  // whether row 0 is the last in memory
    kLauncherNumbers,
  };

  std::string text;
  // The kernels' one argument is a struct of these two arrays. The last pointer is for the partial results.
  std::vector<void*> pointers;
  std::vector<int32_t> numbers;
  int64_t results = 0;  // of each reduction; 0 if there is none
  int64_t partial_bytes_per_result = 0;
  int accumulators = 0;

  std::vector<uint64_t> packed_arguments() const;
  // Without a reduction: the text, but with `run(arguments, blockIdx)` for another kernel to call in place of `map`.
  std::string callable_text() const;
};

MapSource write_map_source(const BoundPlan& bound, const Op& op, const MapSchedule& schedule);

// In place of `map`, this defines run_epilogue(arguments, thread, source) for a convolution's kernel to call, after
// epilogue.cuh. It calls source(load, apply), which must go through the thread's rows: load(u, row) starts the loads
// of a row into one of kUnroll sets of registers, and apply(u, row, pack, is_real) finishes it, with `pack` as input
// `given`. A row that is not real is computed and dropped, which spares a branch. It must still be one that exists.
MapSource write_epilogue_source(const BoundPlan& bound, const Op& op, const MapSchedule& schedule, int given);

// For an op whose prologue_source() is its input `given`. The namespace `prologue` gets Arguments, Factors for what
// stays the same through the rows of a place, find_factors(arguments, place, factors), and
// apply(arguments, factors, pack, results).
struct PrologueSource {
  MapSource map;
  int factors = 0;  // for each channel
};
PrologueSource write_prologue_source(const BoundPlan& bound, const Op& op, const MapSchedule& schedule, int given);

}  // namespace cortado::cuda
