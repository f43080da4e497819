#include "backends/cuda/hopper/convolution_design.h"

#include <algorithm>
#include <limits>

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kKernels =
#include "hopper_convolution.inc"
    ;

// Each is a kernel to compile, so there are few. The last makes the widest product that there is.
constexpr int kTileHeights[] = {8, 14, 20, 24, 28, 32};
constexpr int kLeastSlots = 2;  // of a ring

// Smaller chunks mean more waits, which pay where they spare a tenth of the products.
int chunk_bytes_for(int bytes) { return 10 * divide_up(bytes, 32) <= 18 * divide_up(bytes, 64) ? 32 : 64; }

int padded_row_bytes(const Images& output) {
  return kTileWidth * (kWarpgroupChannels * output.element_bytes() + kPiecePadding);
}

}  // namespace

ConvolutionDesign::ConvolutionDesign(const Problem& p, Ending ending, const Resources& resources)
    : p_(p),
      ending_(ending),
      resources_(resources),
      is_turned_(p.kind == ConvolutionOp::Kind::kDataGradient),
      input_(is_turned_ ? p.y : p.x),
      output_(is_turned_ ? p.x : p.y),
      bytes_met_(p.channels_met(/*a_is_x=*/is_turned_) * input_.element_bytes()),
      chunk_bytes_(chunk_bytes_for(bytes_met_)),
      stack_(p.stack_for(output_)) {
  // The height that leaves the busiest block the least to do.
  int best = kTileHeights[0];
  double least = std::numeric_limits<double>::max();
  for (const int height : kTileHeights) {
    tile_height_ = height;
    const int64_t rounds = (tasks() - 1) / resources.multiprocessors + 1;
    // A narrow product waits for the weights.
    const double cost =
        ending == Ending::kSplit ? split_cycles() : static_cast<double>(rounds * (std::max(height, 12) + 2));
    if (fits() && cost < least) best = height, least = cost;
  }
  tile_height_ = best;
}

bool ConvolutionDesign::fits() const {
  return (keeps_weights() || weight_slots() >= kLeastSlots) && input_box().is_possible() &&
         (ending_ != Ending::kSplit || splits() > 1);
}

int ConvolutionDesign::splits() const {
  if (ending_ != Ending::kSplit) return 1;
  const int all_chunks = plane_taps() * chunks();
  const int64_t fitting = (resources_.scratch_bytes - packed_bytes()) / bytes_of_split();
  const auto most =
      static_cast<int>(std::clamp<int64_t>(std::min(resources_.multiprocessors / tasks(), fitting), 1, all_chunks));
  return divide_up(all_chunks, divide_up(all_chunks, most));
}

double ConvolutionDesign::split_cycles() const {
  constexpr double kStartOfKernels = 14000, kBytesOfCycle = 24;  // between a multiprocessor and the L2 cache
  const double steps =
      1.0 * divide_up(plane_taps() * chunks(), splits()) * p_.rows.taps * p_.columns.taps * chunk_bytes_ / 32;
  const double step = std::max(8.8 * tile_height_, kWarpgroupChannels * 32 / kBytesOfCycle);
  const double packing = 2.0 * static_cast<double>(packed_bytes()) / resources_.multiprocessors;
  const double merging = static_cast<double>(partial_bytes()) / static_cast<double>(tasks());
  return kStartOfKernels + steps * step + (packing + merging) / kBytesOfCycle;
}

bool ConvolutionDesign::keeps_weights() const {
  constexpr int kMostRows = 16, kMostBlocks = 16;  // the blocks of channels must share the card evenly
  const int least_stage_bytes = kConvolvingWarpgroups * 2 * (kPieceBytes + kPieceBytes / 8);
  return ending_ != Ending::kSplit && filter_rows() <= kMostRows && a_blocks() <= kMostBlocks &&
         filter_rows() * weight_slot_bytes() + least_input_bytes() + least_stage_bytes <= kTileMemoryBytes;
}

int ConvolutionDesign::least_input_bytes() const { return kConvolvingWarpgroups * kLeastSlots * input_slot_bytes(); }

// While one warpgroup runs an epilogue, the other needs some rows to go on with.
int ConvolutionDesign::wanted_weight_bytes() const {
  return (keeps_weights() ? filter_rows() : (ending_ == Ending::kEpilogue ? 2 : 1) * kLeastSlots) * weight_slot_bytes();
}

int ConvolutionDesign::piece_height() const {
  int height = kPieceBytes / (kTileWidth * kWarpgroupChannels * output_.element_bytes());
  if (ending_ == Ending::kEpilogue) {
    // Each piece has its own copy of the epilogue's code, and keeps the sums of the later ones in their registers. So
    // pieces are as large as leaves the rings enough.
    const int room = kTileMemoryBytes - least_input_bytes() - wanted_weight_bytes();
    height = std::max(height, room / kConvolvingWarpgroups / padded_row_bytes(output_));
  }
  height = std::min(height, tile_height_);
  while (tile_height_ % height != 0) --height;
  return height;
}

int ConvolutionDesign::output_stage_bytes() const {
  return kConvolvingWarpgroups * (ending_ == Ending::kEpilogue ? piece_height() * padded_row_bytes(output_)
                                                               : kPiecesPerWarpgroup * kPieceBytes);
}

int ConvolutionDesign::input_slots() const {
  const int room = std::min(kTileMemoryBytes * 3 / 5, kTileMemoryBytes - output_stage_bytes() - wanted_weight_bytes());
  return std::clamp(room / kConvolvingWarpgroups / input_slot_bytes(), kLeastSlots, 4);
}

int ConvolutionDesign::weight_slots() const {
  if (keeps_weights()) return filter_rows();
  const int others = kConvolvingWarpgroups * input_slots() * input_slot_bytes() + output_stage_bytes();
  return std::min((kTileMemoryBytes - others) / weight_slot_bytes(), 8);
}

dim3 ConvolutionDesign::grid(int multiprocessors, int most_splits) const {
  if (ending_ == Ending::kSplit) return {static_cast<unsigned>(tasks()), 1, static_cast<unsigned>(splits())};
  if (ending_ == Ending::kStore && !keeps_weights()) {
    return static_cast<unsigned>(std::min<int64_t>(tasks(), multiprocessors));
  }
  const int sharing = std::clamp(multiprocessors / a_blocks(), 1, std::min(tile_sets(), most_splits));
  return {static_cast<unsigned>(a_blocks()), static_cast<unsigned>(sharing)};
}

int ConvolutionDesign::shared_bytes() const {
  return weight_slots() * weight_slot_bytes() + kConvolvingWarpgroups * input_slots() * input_slot_bytes() +
         output_stage_bytes() + kSwizzleAlignment;
}

int64_t ConvolutionDesign::packed_bytes() const { return int64_t{a_blocks()} * filter_rows() * weight_slot_bytes(); }

int64_t ConvolutionDesign::bytes_of_split() const {
  return 4 * tasks() * kConvolvingWarpgroups * kWarpgroupChannels * tile_height_ * kTileWidth;
}

int64_t ConvolutionDesign::partial_bytes() const { return ending_ == Ending::kSplit ? splits() * bytes_of_split() : 0; }

Tiling ConvolutionDesign::tiling() const {
  return p_.tiling(output_.count, divide_up(output_.planes, stack_), output_.height, output_.width, tile_height_);
}

Box ConvolutionDesign::input_box() const {
  return {tile_height_ + p_.rows.taps - 1,
          kTileWidth + p_.columns.taps - 1,
          chunk_bytes_ / input_.element_bytes(),
          true,
          p_.rows.dilation,
          p_.columns.dilation};
}

std::string ConvolutionDesign::text() const {
  const int columns = tile_height_ * kTileWidth;
  return preamble({input_.dtype, columns, columns, false}, {{"kStack", stack_},
                                                            {"kRows", p_.rows.taps},
                                                            {"kColumns", p_.columns.taps},
                                                            {"kTileHeight", tile_height_},
                                                            {"kPieceHeight", piece_height()},
                                                            {"kChunkBytes", chunk_bytes_},
                                                            {"kInputSlots", input_slots()},
                                                            {"kInputSlotBytes", input_slot_bytes()},
                                                            {"kWeightSlots", weight_slots()},
                                                            {"kKeepsWeights", keeps_weights() ? 1 : 0},
                                                            {"kIsSplit", ending_ == Ending::kSplit ? 1 : 0}}) +
         kKernels;
}

ConvolutionArguments ConvolutionDesign::arguments(std::byte* scratch) const {
  const auto first_tap = [&](const FilterAxis& axis) { return -(is_turned_ ? axis.turned_pad() : axis.pad); };
  const Box piece{piece_height(), kTileWidth,       stack_box_channels(stack_, output_.element_bytes()),
                  true,           p_.rows.dilation, p_.columns.dilation};
  return {.input = map_for_boxes(input_, input_box(), Use::kLoads),
          .output = ending_ == Ending::kEpilogue ? TensorMap{} : map_for_boxes(output_, piece, Use::kStores),
          .weights = p_.weights,
          .bias = p_.bias,
          .packed_weights = scratch,
          .partials = scratch + packed_bytes(),
          .layout = p_.weight_layout(/*a_is_x=*/is_turned_, is_turned_, is_turned_),
          .tiling = tiling(),
          .a_channels = output_.channels,
          .a_blocks = a_blocks(),
          .chunks = chunks(),
          .splits = splits(),
          .planes = output_.planes,
          .height = output_.height,
          .width = output_.width,
          .plane_taps = plane_taps(),
          .plane_dilation = p_.planes.dilation,
          .front = first_tap(p_.planes),
          .top = first_tap(p_.rows),
          .left = first_tap(p_.columns),
          .relu = p_.relu};
}

std::function<void(cudaStream_t)> ConvolutionDesign::prepare_packing(KernelCompiler& compiler, const std::string& text,
                                                                     const ConvolutionArguments& arguments) const {
  const dim3 grid(p_.rows.taps * p_.columns.taps, plane_taps() * chunks(), a_blocks());
  return [=, pack = compiler.get(text, "pack"), threads = tap_bytes() / 16](cudaStream_t stream) {
    pack.launch(grid, threads, &arguments, stream, true);
  };
}

}  // namespace cortado::cuda::hopper
