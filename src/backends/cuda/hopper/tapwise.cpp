// The host's side of tapwise.cuh.
#include "backends/cuda/hopper/tapwise.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/hopper/parts.h"
#include "backends/cuda/hopper/tapwise_design.h"

namespace cortado::cuda::hopper {
namespace {

using Kind = ConvolutionOp::Kind;

constexpr const char* kKernels =
#include "hopper_tapwise.inc"
    ;

static_assert(std::size(kTapwiseBlocks) == kTapwiseShapes);

class TapwiseKernels {
 public:
  TapwiseKernels(const kernels::ConvolutionOperands& c, TapwiseDesign design) : c_(c), design_(std::move(design)) {}

  std::string text() const {
    const TapwiseBlock& block = design_.block;
    return fmt::format("typedef {} Stored;\ntypedef {} Merged;\n#define IS_WEIGHT_GRADIENT {:d}\n", name_of(stored()),
                       name_of(c_.result_type), is_weight_gradient()) +
           preamble({c_.dtype, block.columns, block.columns, has_transposed_b(), is_weight_gradient()},
                    {{"kIsTurned", c_.kind == Kind::kDataGradient ? 1 : 0},
                     {"kHasTransposedB", has_transposed_b() ? 1 : 0},
                     {"kRows", block.rows},
                     {"kColumns", block.columns},
                     {"kSlots", block.slots},
                     {"kResidentBlocks", block.resident}}) +
           kKernels;
  }

  Launch prepare(KernelCompiler& compiler, std::byte* scratch) const {
    const TapwiseBlock& block = design_.block;
    const TapwiseArguments p = arguments(scratch);
    const std::string source = text();
    std::vector<Enqueue> launches;
    const auto add = [&](const Kernel& kernel, dim3 grid, int threads) {
      launches.emplace_back([=](cudaStream_t stream) { kernel.launch(grid, threads, &p, stream, true); });
    };

    if (turns_weights()) {
      add(compiler.get(source, "turn_weights"),
          dim3(divide_up(c_.x_channels, kTurnedSide), divide_up(c_.y_channels, kTurnedSide), c_.taps), 8 * kTurnedSide);
    }
    Kernel multiply = compiler.get(source, "multiply");
    multiply.reserve_shared_memory(block.slots * block.slot_bytes() + kSwizzleAlignment);
    add(multiply, design_.grid, block.rows / kWarpgroupChannels * kWarpgroupThreads + 32);
    if (is_split()) {
      add(compiler.get(source, "merge"), divide_up(c_.x_channels / 4 * c_.taps * c_.y_channels, kTapwiseMergeThreads),
          kTapwiseMergeThreads);
    }
    const auto& axes = design_.axes;
    return {in_turn(std::move(launches)),
            fmt::format("tapwise {}x{}, boxes of {}x{}x{}x{}", block.rows, block.columns, axes[3].in_box,
                        axes[2].in_box, axes[1].in_box, axes[0].in_box),
            design_.scratch_bytes};
  }

 private:
  bool is_weight_gradient() const { return c_.kind == Kind::kWeightGradient; }
  bool is_split() const { return is_weight_gradient() && design_.scratch_bytes > 0; }
  bool turns_weights() const { return c_.kind == Kind::kDataGradient && c_.dtype == DType::kF32; }
  bool has_transposed_b() const { return c_.kind != Kind::kForward && !turns_weights(); }
  DType stored() const { return is_split() ? DType::kF32 : c_.result_type; }

  TensorMap image_map(bool is_x, Use use) const {
    const int channels = is_x ? c_.x_channels : c_.y_channels;
    std::array<MapAxis, 5> axes = {{{channels, size_of(c_.dtype), line_of(c_.dtype)}}};
    for (int i = 0; i < kTapAxes; ++i) {
      const TapAxis& axis = design_.axes[i];
      axes[i + 1] = {is_x ? axis.x : axis.y, axes[i].size * axes[i].bytes, axis.in_box, is_x ? axis.stride : 1};
    }
    return map_for_boxes(static_cast<std::byte*>(is_x ? c_.x : c_.y), c_.dtype, axes, true, use);
  }

  // Of [outer][taps][inner]. A box has a line of the last, for one tap.
  static TensorMap filter_map(void* address, DType dtype, int outer, int taps, int inner, int in_box, Use use) {
    const int64_t tap = inner * size_of(dtype), filter = taps * tap, all = outer * filter;
    return map_for_boxes(
        static_cast<std::byte*>(address), dtype,
        {{{inner, size_of(dtype), line_of(dtype)}, {taps, tap}, {outer, filter, in_box}, {1, all}, {1, all}}}, true,
        use);
  }

  TapwiseArguments arguments(std::byte* scratch) const {
    TapwiseArguments p{.bias = c_.bias,
                       .weights = c_.w,
                       .scratch = scratch,
                       .x_channels = c_.x_channels,
                       .y_channels = c_.y_channels,
                       .taps = c_.taps,
                       .box_pixels = 1,
                       .relu = c_.relu};
    std::ranges::copy(design_.axes, p.axes);
    for (const TapAxis& axis : design_.axes) p.box_pixels *= axis.in_box;
    for (size_t tap = 0; tap < design_.parts.size(); ++tap) {
      p.first_parts[tap + 1] = static_cast<short>(p.first_parts[tap] + design_.parts[tap]);
    }

    const bool is_forward = c_.kind == Kind::kForward;
    const int columns = design_.block.columns;
    p.a = image_map(/*is_x=*/is_forward, Use::kLoads);
    if (is_weight_gradient()) {
      p.b = image_map(/*is_x=*/true, Use::kLoads);
      p.result = filter_map(is_split() ? scratch : c_.w, stored(), c_.y_channels, p.first_parts[c_.taps], c_.x_channels,
                            design_.block.rows, Use::kStores);
      return p;
    }
    p.b = turns_weights() ? filter_map(scratch, c_.dtype, c_.x_channels, c_.taps, c_.y_channels, columns, Use::kLoads)
                          : filter_map(c_.w, c_.dtype, c_.y_channels, c_.taps, c_.x_channels,
                                       is_forward ? columns : line_of(c_.dtype), Use::kLoads);
    p.result = image_map(/*is_x=*/!is_forward, Use::kStores);
    return p;
  }

  kernels::ConvolutionOperands c_;
  TapwiseDesign design_;
};

}  // namespace

std::vector<KernelSource> tapwise_sources(const kernels::ConvolutionOperands& c, const Resources& resources) {
  std::vector<KernelSource> sources;
  for (const TapwiseDesign& design : tapwise_designs(c, resources)) {
    const TapwiseKernels kernels(c, design);
    sources.push_back(
        {{kernels.text()},
         [kernels](KernelCompiler& compiler, std::byte* scratch) { return kernels.prepare(compiler, scratch); },
         design.cycles});
  }
  return sources;
}

}  // namespace cortado::cuda::hopper
