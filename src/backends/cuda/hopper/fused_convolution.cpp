// The host's side of convolution_epilogue.cuh.
#include "backends/cuda/hopper/fused_convolution.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "backends/cuda/hopper/convolution_design.h"
#include "backends/cuda/hopper/fused_convolution_arguments.h"
#include "backends/kernel_operands.h"

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kEnding =
#include "hopper_convolution_epilogue.inc"
    ;

constexpr int kRegisters = 200;  // of a thread, beside its addresses and counts

// A power of two, so that a warpgroup's threads make whole rows.
int epilogue_channels(const ConvolutionDesign& design) {
  return static_cast<int>(std::bit_ceil<unsigned>(std::min(design.output().channels, kWarpgroupChannels)));
}

// A thread's rows of a piece go in as few equal sets as its registers allow.
std::pair<int, int> size_epilogue(const EpilogueNeeds& needs, const ConvolutionDesign& design) {
  const int sums = 4 * design.tile_height(), later_sums = sums - 4 * design.piece_height();
  const int width = design.output().element_bytes() == 2 && sums + 8 * needs.lasting_registers <= kRegisters ? 8 : 4;
  const int spare = kRegisters - later_sums - width * needs.lasting_registers;
  const int most = std::clamp(spare / (width * needs.loaded_bytes / 4 + 4), 2, 8);
  const int rows = divide_up(design.piece_height() * kTileWidth * design.stack(),
                             kWarpgroupThreads / (epilogue_channels(design) / width));
  return {width, divide_up(rows, divide_up(rows, most))};
}

class FusedConvolution final : public FusedKernel {
 public:
  FusedConvolution(const BoundPlan& bound, std::span<const Op> fusion, const ConvolutionDesign& design)
      : design_(design),
        epilogue_(bound, fusion, [&](const EpilogueNeeds& needs) { return size_epilogue(needs, design); }),
        packed_weights_(epilogue_.set_aside(design.packed_bytes())) {
    // A block's tiles lie in many images, so it cannot keep those apart.
    if (packed_weights_ == nullptr || epilogue_.sections() > 1 || epilogue_.most_splits() == 0) return;
    text_ = design.text() + epilogue_.text() +
            fmt::format("constexpr int kEpilogueChannels = {}, kPrefetches = {};\n", epilogue_channels(design),
                        epilogue_.streams().size()) +
            kEnding;
  }

  const std::string& text() const override { return text_; }
  int variants() const override { return 1; }

  std::optional<Launch> launch(Device& device, int /*variant*/) const override {
    FusedConvolutionArguments p{.convolution = design_.arguments(packed_weights_),
                                .layout = epilogue_.layout(epilogue_channels(design_)),
                                .images = design_.output().count};
    std::ranges::copy(epilogue_.streams(), p.prefetches);
    Kernel kernel = device.compiler().get(text_, "convolve");
    constexpr int kTableBytes = kConvolvingWarpgroups * kWarpgroupThreads * 8 * 16;  // of partial results, at most
    kernel.reserve_shared_memory(std::max(design_.shared_bytes(), kTableBytes + kSwizzleAlignment));
    const dim3 grid = design_.grid(device.properties().multiProcessorCount, epilogue_.most_splits());
    Launch launch = epilogue_.launch(device, text_, kernel, grid, kConvolutionThreads, std::as_bytes(std::span(&p, 1)));
    launch.enqueue = in_turn({design_.prepare_packing(device.compiler(), text_, p.convolution), launch.enqueue});
    launch.kernel = fmt::format("fused halo tiles of {}x{}", design_.tile_height(), kTileWidth);
    launch.uses_own_workspace = true;
    return launch;
  }

 private:
  ConvolutionDesign design_;
  Epilogue epilogue_;
  std::byte* packed_weights_;
  std::string text_;
};

}  // namespace

std::unique_ptr<FusedKernel> fused_convolution(const BoundPlan& bound, std::span<const Op> fusion,
                                               int multiprocessors) {
  const std::vector<Problem> problems = problems_of(restated_operands(fusion[0], bound));
  if (problems.size() != 1) return nullptr;
  const ConvolutionDesign design(problems[0], ConvolutionDesign::Ending::kEpilogue, {multiprocessors});
  return design.fits() ? std::make_unique<FusedConvolution>(bound, fusion, design) : nullptr;
}

}  // namespace cortado::cuda::hopper
