// The host's side of depthwise.cuh.
#include "backends/cuda/hopper/depthwise.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/hopper/depthwise_arguments.h"
#include "backends/cuda/hopper/parts.h"
#include "ir/convolution_operands.h"

namespace cortado::cuda::hopper {
namespace {

using Kind = ConvolutionOp::Kind;

constexpr const char* kKernels =
#include "hopper_depthwise.inc"
    ;

constexpr int kBlockBytes = kTileMemoryBytes / kDepthwiseBlocks - 2 * kSwizzleAlignment;
constexpr int kEpilogueRegisters = 64;

// How a block's threads are spread over channels and columns.
struct Team {
  int channels = 0, workers = 0;
};

class Depthwise final : public FusedKernel {
 public:
  Depthwise(const BoundPlan& bound, std::span<const Op> fusion)
      : bound_(bound),
        op_(fusion[0]),
        kind_(op_.as<ConvolutionOp>()->kind),
        views_(convolution_operands(op_)),
        input_(images_of(op_.inputs[0])),
        output_(images_of(kind_ == Kind::kDataGradient ? views_.x : views_.y)),
        is_fused_(fusion.size() > 1),
        reduces_(is_fused_ && fusion.back().as<MapOp>()->reduced_axes != 0),
        rows_(axis(0)),
        columns_(axis(1)),
        width_(rows_.taps == 3 ? 4 : 2),
        tile_rows_(choose_tile_rows({})) {
    // A result that is stored is rounded first, so that the epilogue sees what later ops will.
    DType result = is_fused_ && op_.fused == Fused::kWithNextAndStored ? input_.dtype : DType::kF32;
    std::string rest;
    if (kind_ == Kind::kWeightGradient) {
      result = bound.dtype(views_.weights);
      rest = Epilogue::prelude() +
             fmt::format("constexpr int kWidth = {}, kUnroll = {};\n", width_, tile_rows_ * kThreadColumns);
    } else {
      epilogue_.emplace(bound, fusion, [&](const EpilogueNeeds& needs) {
        tile_rows_ = choose_tile_rows(needs);
        return std::pair(width_, tile_rows_ * kThreadColumns);
      });
      if (epilogue_->sections() > 1 || epilogue_->most_splits() == 0) return;
      rest = epilogue_->text();
    }
    text_ = fmt::format("#define IS_WEIGHT_GRADIENT {:d}\ntypedef {} Result;\n", kind_ == Kind::kWeightGradient,
                        name_of(result)) +
            preamble(input_.dtype, {{"kIsDataGradient", kind_ == Kind::kDataGradient ? 1 : 0},
                                    {"kTaps", rows_.taps},
                                    {"kStride", rows_.stride},
                                    {"kRowPhase", rows_.phase},
                                    {"kColumnPhase", columns_.phase}}) +
            rest + kKernels;
  }

  const std::string& text() const override { return text_; }
  // The two variants differ in how much choose_team() avoids teams that fetch few channels of each pixel.
  int variants() const override { return 2; }

  std::optional<Launch> launch(Device& device, int variant) const override {
    const Team team = choose_team(variant);
    if (text_.empty() || team.workers == 0 || (variant > 0 && team.channels == choose_team(0).channels))
      return std::nullopt;
    DepthwiseArguments p = arguments_for(team);
    const int blocks = divide_up(output_.channels, team.channels);
    const int64_t split_bytes = 4 * views_.weights.shape.count();
    const int64_t room =
        epilogue_ ? epilogue_->most_splits() : bound_.program().buffers[op_.workspace].bytes() / split_bytes;
    const int wave = device.properties().multiProcessorCount * kDepthwiseBlocks;
    p.splits = divide_up(p.tiles, divide_up(p.tiles, static_cast<int>(std::clamp<int64_t>(wave / blocks, 1, room))));

    Kernel kernel = device.compiler().get(text_, "depthwise");
    kernel.reserve_shared_memory(kBlockBytes + kSwizzleAlignment);
    // At the end, the threads' sums reuse the tiles' shared memory. A block always asks for so much of it that no more
    // than kDepthwiseBlocks fit a multiprocessor, which spreads the blocks of one wave evenly.
    kernel.shared_bytes =
        std::max(p.slots * p.slot_bytes, kTileMemoryBytes / (kDepthwiseBlocks + 1)) + kSwizzleAlignment;
    const dim3 grid(blocks, p.splits);
    Launch launch;
    if (epilogue_) {
      launch = epilogue_->launch(device, text_, kernel, grid, kDepthwiseThreads, std::as_bytes(std::span(&p, 1)));
    } else {
      launch.uses_own_workspace = true;
      p.partials = bound_.addresses[op_.workspace];
      const dim3 merge_grid(divide_up(static_cast<int>(views_.weights.shape.count()), kMergedWeights));
      launch.enqueue = [=, merge = device.compiler().get(text_, "merge")](cudaStream_t stream) {
        kernel.launch(grid, kDepthwiseThreads, &p, stream, true);
        merge.launch(merge_grid, kDepthwiseMergeThreads, &p, stream, true);
      };
    }
    launch.kernel = fmt::format("{}depthwise tiles of {}x{}x{}", is_fused_ ? "fused " : "", tile_rows_,
                                team.workers * kThreadColumns, team.channels);
    return launch;
  }

 private:
  Images images_of(const View& view) const {
    const auto size = [&](int axis) { return static_cast<int>(view.shape[axis]); };
    const int64_t pixel = size(1) * size_of(bound_.dtype(view)), row = size(3) * pixel;
    return {bound_.address(view), bound_.dtype(view), size(0), size(2), size(3), size(1), size(2) * row, row, pixel};
  }
  int pad(int axis) const { return static_cast<int>(op_.as<ConvolutionOp>()->geometry.pad[axis]); }
  DepthwiseAxis axis(int index) const {
    const auto stride = static_cast<int>(op_.as<ConvolutionOp>()->geometry.stride[0]);
    const bool is_gradient = kind_ == Kind::kDataGradient;
    return {is_gradient, static_cast<int>(views_.weights.shape[2]), stride, is_gradient ? pad(index) % stride : 0};
  }

  // Seven rows divide the sizes of ImageNet's feature maps. A tile at stride 2 must start where a window does.
  int choose_tile_rows(const EpilogueNeeds& needs) const {
    const auto cost = [&](int rows) { return divide_up(output_.height, rows) * (rows + 1); };
    int best = 4;
    for (const int rows : {7, 8}) {
      const int registers = width_ * (rows * kThreadColumns * needs.loaded_bytes / 4 + needs.lasting_registers);
      const bool suits_stride = rows_.stride == 1 || (rows_.is_gradient && rows % 2 == 0);
      if (suits_stride && registers <= kEpilogueRegisters && cost(rows) < cost(best)) best = rows;
    }
    return best;
  }

  Box input_box(const Team& team) const {
    return {rows_.inputs_for(tile_rows_), columns_.inputs_for(team.workers * kThreadColumns), team.channels, false};
  }
  Box dy_box(const Team& team) const {
    return {epilogue_ ? 0 : tile_rows_, team.workers * kThreadColumns, team.channels, false};
  }
  int bytes_of(const Box& box) const { return box.height * box.width * box.channels * input_.element_bytes(); }
  int room_for(const Box& box) const {
    return divide_up(bytes_of(box) + kLineBytes, kLineBytes) * kLineBytes - kLineBytes;
  }
  int slot_bytes(const Team& team) const { return room_for(input_box(team)) + room_for(dy_box(team)); }

  Team choose_team(int variant) const {
    const int element = input_.element_bytes();
    Team best;
    double least = 0;
    for (int channels = 16 / element; channels <= 32 * width_; channels += 16 / element) {
      for (int workers = 1; workers * channels <= kDepthwiseThreads * width_ && workers <= 32; ++workers) {
        const Team team{channels, workers};
        if (2 * slot_bytes(team) > kBlockBytes) continue;
        // A pixel's share is fetched in whole sectors, and a short one leaves the memory idle.
        const int bytes = channels * element;
        const double waste =
            channels >= output_.channels ? 1 : 1 + (bytes % 32 == 0 ? 8. : 32.) * (variant == 0 ? 1 : 6) / bytes;
        const double warps = divide_up(workers * channels / width_, 32) + 1 + 1. / workers;
        const double cost =
            waste * warps * divide_up(output_.channels, channels) * divide_up(output_.width, workers * kThreadColumns);
        if (best.workers == 0 || cost < least) best = team, least = cost;
      }
    }
    return best;
  }

  DepthwiseArguments arguments_for(const Team& team) const {
    // Floats arrive as they are, since no tensor core is at work.
    DepthwiseArguments p{.input = map_for_boxes(input_, input_box(team), Use::kStores),
                         .weights = bound_.address(views_.weights),
                         .layout = {output_.channels, team.channels},
                         .height = output_.height,
                         .width = output_.width,
                         .top = rows_.first_input(pad(0)),
                         .left = columns_.first_input(pad(1)),
                         .workers = team.workers,
                         .across = divide_up(output_.width, team.workers * kThreadColumns),
                         .down = divide_up(output_.height, tile_rows_),
                         .box_width = input_box(team).width,
                         .input_bytes = room_for(input_box(team)),
                         .copied_bytes = bytes_of(input_box(team)) + bytes_of(dy_box(team)),
                         .slots = std::clamp(kBlockBytes * 7 / 8 / slot_bytes(team), 2, kMostDepthwiseSlots),
                         .slot_bytes = slot_bytes(team),
                         .goes_backwards = reduces_};
    p.tiles = output_.count * p.down * p.across;
    if (!epilogue_) p.dy = map_for_boxes(output_, dy_box(team), Use::kStores);
    return p;
  }

  const BoundPlan& bound_;
  const Op& op_;
  Kind kind_;
  ConvolutionOperands views_;
  Images input_, output_;  // for a weight gradient, x and dy
  bool is_fused_, reduces_;
  DepthwiseAxis rows_, columns_;
  int width_, tile_rows_;
  std::optional<Epilogue> epilogue_;
  std::string text_;
};

}  // namespace

std::unique_ptr<FusedKernel> depthwise_kernel(const BoundPlan& bound, std::span<const Op> fusion) {
  const View& input = fusion[0].inputs[0];
  if (input.shape[1] * size_of(bound.dtype(input)) % 16 != 0) return nullptr;
  return std::make_unique<Depthwise>(bound, fusion);
}

}  // namespace cortado::cuda::hopper
