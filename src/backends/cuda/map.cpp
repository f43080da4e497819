#include "backends/cuda/map.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "memory/workspace.h"

namespace cortado::cuda {
namespace {

constexpr int64_t kMostGridRows = 65535;
constexpr int64_t kMostRowsPerThread = 16;
// Up to this size, starting while the kernel before is still running is a gain.
constexpr int64_t kShortKernelBytes = int64_t{16} << 20;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// One wave of blocks, or a few where one would leave much of the card idle.
int64_t splits_that_fill(int64_t wave, int64_t tiles, int64_t most_splits) {
  constexpr int kMostWaves = 4;
  const auto share_used = [&](int64_t splits) {
    return static_cast<double>(tiles * splits) / static_cast<double>(divide_up(tiles * splits, wave) * wave);
  };
  int64_t best = std::clamp<int64_t>(wave / tiles, 1, most_splits);
  for (int waves = 2; waves <= kMostWaves && share_used(best) < 0.8; ++waves) {
    const int64_t splits = std::clamp<int64_t>(waves * wave / tiles, 1, most_splits);
    if (share_used(splits) > share_used(best)) best = splits;
  }
  return best;
}

}  // namespace

std::function<void(cudaStream_t)> prepare_finish(Device& device, const std::string& text, const MapSource& source) {
  const auto splits = static_cast<uint64_t>(source.numbers[MapSource::kSplits]);
  if (source.results == 0 || splits == 1) return [](cudaStream_t /*stream*/) {};
  const Kernel finish = device.compiler().get(text, "finish");
  const dim3 grid(divide_up(source.results, kFinishPlaces), source.accumulators);
  const auto threads =
      static_cast<int>(std::clamp<uint64_t>(std::bit_ceil(splits) * kFinishPlaces / 4, 32, kMostFinishThreads / 2));
  return [=, early = device.properties().major >= 9, arguments = source.packed_arguments()](cudaStream_t stream) {
    finish.launch(grid, threads, arguments.data(), stream, early);
  };
}

dim3 GeneratedMap::share_out(const MapOp& map, int64_t wave) {
  const int64_t tiles = divide_up(schedule.places(), schedule.block_places);
  const int64_t passes = divide_up(schedule.rows(), schedule.block_rows);  // of one block over all rows
  const auto set = [&](MapSource::Number which, int64_t value) { source.numbers[which] = static_cast<int32_t>(value); };

  int64_t splits = 1;
  if (source.results > 0) {
    // One wave of blocks sweeps the rows together. It goes backwards, to start with what the op before left in the
    // cache, and to leave there what the next one starts with.
    const int64_t most = std::min(passes / schedule.unroll, most_reduction_splits(map) / schedule.reduced_places());
    // With many results and few rows, as in sums over each image, merging splits would take longer than they save.
    const bool is_wide = 3 * tiles >= wave && passes <= 2 * kMostRowsPerThread;
    splits = is_wide ? 1 : splits_that_fill(wave, tiles, std::max<int64_t>(most, 1));
    set(MapSource::kBlockStep, schedule.block_rows);
    set(MapSource::kRowStep, splits * schedule.block_rows);
    set(MapSource::kBlockSpan, schedule.rows());
    set(MapSource::kBackwards, 1);
  } else {
    // Several rows for each thread pay for its set-up; several waves even out the end.
    const int64_t wanted = std::clamp<int64_t>(passes * tiles / (2 * wave), 1, kMostRowsPerThread);
    const int64_t whole = wanted < schedule.unroll ? std::min<int64_t>(divide_up(passes * tiles, wave), schedule.unroll)
                                                   : wanted / schedule.unroll * schedule.unroll;
    const int64_t span = std::max(whole, divide_up(passes, kMostGridRows)) * schedule.block_rows;
    splits = divide_up(schedule.rows(), span);
    set(MapSource::kBlockStep, span);
    set(MapSource::kRowStep, schedule.block_rows);
    set(MapSource::kBlockSpan, span);
  }
  set(MapSource::kBlockPlaces, schedule.block_places);
  set(MapSource::kBlockRows, schedule.block_rows);
  set(MapSource::kSplits, splits * schedule.reduced_places());
  return {static_cast<unsigned>(tiles), static_cast<unsigned>(splits)};
}

Launch prepare_map(Device& device, GeneratedMap generated, const Operands& operands) {
  MapSource& source = generated.source;
  const Kernel map = device.compiler().get(source.text, "map");
  const int threads = generated.threads();
  const dim3 grid =
      generated.share_out(*operands.op.as<MapOp>(), int64_t{operands.multiprocessors} * map.resident_blocks(threads));
  const int64_t splits = source.numbers[MapSource::kSplits];
  source.pointers.back() = operands.scratch.data();

  const bool is_split = source.results > 0 && splits > 1;
  const std::function<void(cudaStream_t)> finish = prepare_finish(device, source.text, source);
  const bool can_start_early = device.properties().major >= 9;
  const bool is_short = cost_of(operands.bound.program(), operands.op).bytes <= kShortKernelBytes;

  Launch launch;
  launch.enqueue = [=, arguments = source.packed_arguments()](cudaStream_t stream) {
    map.launch(grid, threads, arguments.data(), stream, can_start_early && is_short);
    finish(stream);
  };
  launch.kernel = fmt::format("{}x{} blocks, {} wide", grid.x, grid.y, generated.schedule.width);
  launch.scratch_bytes = is_split ? splits * source.results * source.partial_bytes_per_result : 0;
  return launch;
}

}  // namespace cortado::cuda
