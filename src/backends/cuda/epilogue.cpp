#include "backends/cuda/epilogue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cuda/map.h"
#include "ir/fusion.h"

namespace cortado::cuda {
namespace {

constexpr const char* kPrelude =
#include "epilogue_prelude.inc"
    ;

constexpr int kMostGridSide = 65535;

}  // namespace

std::string Epilogue::prelude() { return kPrelude; }

Epilogue::Epilogue(const BoundPlan& bound, std::span<const Op> fusion, const EpilogueSizer& size) {
  const Op op = epilogue_of(fusion);
  const View& result = fusion[0].outputs[0];
  const auto given = static_cast<int>(std::ranges::find(op.inputs, result) - op.inputs.begin());
  const MapSchedule schedule = schedule_epilogue(bound, op, given, size);
  source_ = write_epilogue_source(bound, op, schedule, given);
  text_ = kPrelude + source_.text;

  const BufferId workspace = fusion[std::max<size_t>(fusion.size(), 2) - 2].workspace;
  workspace_ = {bound.addresses[workspace], static_cast<size_t>(bound.program().buffers[workspace].bytes())};
  for (size_t i = 0; i < op.inputs.size() && streams_.size() < kMostPrefetches; ++i) {
    if (static_cast<int>(i) == given || schedule.lanes[i] != MapSchedule::Lanes::kVector || !schedule.moves(i))
      continue;
    const int64_t element = size_of(bound.dtype(op.inputs[i]));
    streams_.push_back({reinterpret_cast<const char*>(bound.address(op.inputs[i])), op.inputs[i].strides[0] * element,
                        static_cast<int>(schedule.row_loops[0].strides[i] * element), static_cast<int>(element)});
  }
  width_ = schedule.width;
  unroll_ = schedule.unroll;
  channels_ = static_cast<int>(result.shape[1]);
  section_pixels_ = static_cast<int>(schedule.rows());
  if (schedule.place_loops.size() > 1) {
    sections_ = static_cast<int>(schedule.place_loops[0].size);
    results_by_image_ = !schedule.place_loops[0].reduced;
  }
}

std::byte* Epilogue::set_aside(int64_t bytes) {
  if (aligned(bytes) > std::ssize(workspace_)) return nullptr;
  return std::exchange(workspace_, workspace_.subspan(aligned(bytes))).data();
}

int64_t Epilogue::partial_bytes_per_split() const {
  return source_.results * source_.partial_bytes_per_result * (results_by_image_ ? 1 : sections_);
}

int Epilogue::most_splits() const {
  if (sections_ > kMostGridSide) return 0;
  if (source_.results == 0) return kMostGridSide;
  const int64_t fitting = static_cast<int64_t>(workspace_.size()) / partial_bytes_per_split();
  return static_cast<int>(std::clamp<int64_t>(fitting, results_by_image_ ? 1 : 0, kMostGridSide));
}

Launch Epilogue::launch(Device& device, const std::string& text, const Kernel& kernel, dim3 grid, int threads,
                        std::span<const std::byte> own) const {
  MapSource source = source_;
  source.pointers.back() = workspace_.data();
  source.numbers[MapSource::kSplits] = static_cast<int32_t>(grid.y * (results_by_image_ ? 1 : grid.z));
  const std::vector<uint64_t> words = source.packed_arguments();
  // The struct may end with padding, which is copied too.
  constexpr size_t kMostPadding = 64;
  const size_t start = (own.size() + 7) / 8;
  std::vector<uint64_t> argument(start + words.size() + kMostPadding / 8);
  std::memcpy(argument.data(), own.data(), own.size());
  std::ranges::copy(words, argument.begin() + static_cast<int64_t>(start));
  return {.enqueue =
              [=, early = device.properties().major >= 9,
               finish = prepare_finish(device, text, source)](cudaStream_t stream) {
                kernel.launch(grid, threads, argument.data(), stream, early);
                finish(stream);
              },
          .uses_own_workspace = source.results > 0};
}

}  // namespace cortado::cuda
