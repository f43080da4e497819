// The host's side of product.cuh.
#include "backends/cuda/hopper/product.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/hopper/parts.h"
#include "backends/cuda/hopper/product_arguments.h"
#include "ir/fusion.h"

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kArguments =
#include "hopper_product_arguments.inc"
    ;
constexpr const char* kPrologue =
#include "hopper_product_prologue.inc"
    ;
constexpr const char* kKernel =
#include "hopper_product.inc"
    ;

constexpr int kWidestProduct = 128;  // whose sums fit one warpgroup's registers
constexpr int kMostFactorRegisters = 32;
constexpr int kEpilogueRegisters = 112;

// Shared memory is taken from the L1 cache, through which the epilogue's loads pass.
struct Variant {
  int kibibytes, result_slots;
  bool prefetching;  // which pays where the epilogue is too busy to fill the bus
};
constexpr Variant kTried[] = {{193, 2, false}, {225, 1, false}, {225, 2, false}, {193, 2, true}, {225, 1, true}};

// Even shares, each of whole 32-byte sectors.
int block_channels_for(int channels, int element_bytes) {
  const int sector = 32 / element_bytes;
  return divide_up(divide_up(channels, divide_up(channels, kWidestProduct)), sector) * sector;
}

int rows_at_once(int threads, int block_channels, int width) { return threads / (block_channels / width); }

// A thread's rows of a tile go in as few equal sets as its registers allow.
std::pair<int, int> size_epilogue(const EpilogueNeeds& needs, int threads, int block_channels, int element_bytes) {
  const int width = element_bytes == 2 && 8 * needs.lasting_registers <= kEpilogueRegisters * 3 / 4 ? 8 : 4;
  const int spare = kEpilogueRegisters - width * needs.lasting_registers;
  const int most = std::clamp(spare / (width * needs.loaded_bytes / 4 + 2), 2, 8);
  const int rows = std::max(kProductPixels / rows_at_once(threads, block_channels, width), 1);
  return {width, rows / divide_up(rows, most)};
}

Images matrices(std::byte* address, DType dtype, int count, int64_t rows, int64_t columns, int64_t pitch) {
  const int64_t row_bytes = pitch * size_of(dtype);
  return {address,          dtype,    count, 1, static_cast<int>(rows), static_cast<int>(columns), rows * row_bytes,
          rows * row_bytes, row_bytes};
}

// Among how many blocks to divide the tiles: the fewest that finish in the least number of rounds.
int splits_for(int tiles, int others, int multiprocessors, int most) {
  const auto rounds = [&](int splits) {
    return divide_up(splits * others, multiprocessors) * (divide_up(tiles, splits) + 1);
  };
  int best = 1;
  for (int splits = 2; splits <= std::min({tiles, most, multiprocessors}); ++splits) {
    if (rounds(splits) < rounds(best)) best = splits;
  }
  return best;
}

}  // namespace

FusedProduct::FusedProduct(const BoundPlan& bound, std::span<const Op> fusion)
    : bound_(bound),
      prologue_(fusion[0].as<MapOp>() != nullptr ? fusion.data() : nullptr),
      products_(fusion.begin() + (prologue_ != nullptr ? 1 : 0), fusion.end() - 1),
      dtype_(bound.dtype(products_[0].outputs[0])),
      has_transposed_weights_(products_[0].as<ConvolutionOp>()->kind == ConvolutionOp::Kind::kDataGradient),
      reduces_(fusion.back().as<MapOp>()->reduced_axes != 0),
      block_channels_(block_channels_for(static_cast<int>(products_[0].outputs[0].shape[1]), element_bytes())),
      columns_(divide_up(block_channels_, 32) * 32),
      epilogue_(bound, fusion.last(products_.size() + 1), [&](const EpilogueNeeds& needs) {
        return size_epilogue(needs, epilogue_threads(), block_channels_, element_bytes());
      }) {
  int64_t most_terms = 0;
  for (const Op& op : products_) most_terms = std::max(most_terms, op.inputs[0].shape[1]);
  const int steps = most_terms * element_bytes() <= kLineBytes / 2 ? 2 : 4;
  if (has_transposed_weights_ && dtype_ == DType::kF32) return;
  std::string prologue_text;
  if (prologue_ != nullptr) {
    const int given = prologue_source(bound.program(), *prologue_), width = 16 / element_bytes();
    const MapSchedule schedule =
        schedule_epilogue(bound, *prologue_, given, [&](const EpilogueNeeds&) { return std::pair(width, 1); });
    prologue_source_ = write_prologue_source(bound, *prologue_, schedule, given);
    if (prologue_source_.factors * width > kMostFactorRegisters) return;
    prologue_text = prologue_source_.map.text + kPrologue;
  }
  text_ = preamble({.dtype = dtype_,
                    .columns = columns_,
                    .columns_at_once = columns_,
                    .is_transposed = has_transposed_weights_,
                    .a_is_transposed = false},
                   {{"kColumns", columns_},
                    {"kSteps", steps},
                    {"kPrefetches", static_cast<int>(epilogue_.streams().size())},
                    {"kEpilogueThreads", epilogue_threads()},
                    {"kHasTransposedWeights", has_transposed_weights_ ? 1 : 0}}) +
          epilogue_.text() + kArguments + prologue_text + kKernel;
}

int FusedProduct::epilogue_threads() const { return (prologue_ != nullptr ? 1 : 2) * kWarpgroupThreads; }

const View& FusedProduct::fetched(size_t part) const {
  return prologue_ != nullptr ? prologue_->inputs[prologue_source(bound_.program(), *prologue_)]
                              : products_[part].inputs[0];
}

int FusedProduct::variants() const { return std::size(kTried); }

std::optional<Launch> FusedProduct::launch(Device& device, int variant) const {
  if (text_.empty() || epilogue_.most_splits() == 0) return std::nullopt;
  const int element = element_bytes();
  const int terms = kLineBytes / element;
  ProductArguments p{
      .layout = epilogue_.layout(block_channels_),
      .terms = static_cast<int>(fetched(0).shape[1]),
      .section_pixels = epilogue_.section_pixels(),
      .weight_slot_bytes = (has_transposed_weights_ ? divide_up(columns_, terms) * terms : columns_) * kLineBytes,
      .result_slots = kTried[variant].result_slots,
      // The padding spreads the rows that a warp writes at once over all banks.
      .result_pitch = (columns_ + 8) * element,
      // It starts with what the op before left in the cache, as a Map's reduction does.
      .goes_backwards = reduces_};
  p.prefetching = kTried[variant].prefetching;
  if (p.prefetching && epilogue_.streams().empty()) return std::nullopt;
  const int set_rows = std::min(
      rows_at_once(epilogue_threads(), block_channels_, epilogue_.width()) * epilogue_.unroll(), kProductPixels);
  p.tile_pixels = kProductPixels / set_rows * set_rows;
  p.tiles = divide_up(p.section_pixels, p.tile_pixels);
  std::ranges::copy(epilogue_.streams(), p.prefetches);
  for (size_t part = 0; part < products_.size(); ++part) {
    const View &pixels = fetched(part), &weights = products_[part].inputs[1];
    p.pixels[part] =
        map_for_boxes(matrices(bound_.address(pixels), dtype_, epilogue_.sections(), p.section_pixels, pixels.shape[1],
                               pixel_stride(pixels)),
                      {1, kProductPixels, terms, true}, prologue_ != nullptr ? Use::kExactLoads : Use::kLoads);
    p.weights[part] = map_for_boxes(
        matrices(bound_.address(weights), dtype_, 1, weights.shape[0], weights.shape[1], weights.shape[1]),
        {1, has_transposed_weights_ ? terms : columns_, terms, true}, Use::kLoads);
    p.chunks += divide_up(static_cast<int>(pixels.shape[1]), terms);
    if (part == 0) p.first_chunks = p.chunks;
  }

  constexpr int kLeastSlots = 3;
  // The results, and the table of a prologue.
  const int other_bytes = p.result_slots * kProductPixels * p.result_pitch + 4 * prologue_source_.factors * p.terms;
  const int room = (kTried[variant].kibibytes << 10) - other_bytes;
  p.keeps_weights = p.chunks * p.weight_slot_bytes + kLeastSlots * kProductSlotBytes <= room;
  const int kept_bytes = p.keeps_weights ? p.chunks * p.weight_slot_bytes : 0;
  const int slot_bytes = kProductSlotBytes + (p.keeps_weights ? 0 : p.weight_slot_bytes);
  p.slots = std::min((room - kept_bytes) / slot_bytes, kMostProductSlots);
  if (p.slots < kLeastSlots) return std::nullopt;

  Kernel kernel = device.compiler().get(text_, "product");
  kernel.reserve_shared_memory(kTileMemoryBytes + kSwizzleAlignment);
  kernel.shared_bytes = p.slots * slot_bytes + kept_bytes + other_bytes + kSwizzleAlignment;
  const int blocks = divide_up(p.layout.channels, block_channels_);
  const dim3 grid(blocks,
                  splits_for(p.tiles, blocks * epilogue_.sections(), device.properties().multiProcessorCount,
                             epilogue_.most_splits()),
                  epilogue_.sections());
  std::vector<std::byte> own;
  std::ranges::copy(std::as_bytes(std::span(&p, 1)), std::back_inserter(own));
  const std::vector<uint64_t> words = prologue_source_.map.packed_arguments();
  std::ranges::copy(std::as_bytes(std::span(words)), std::back_inserter(own));
  Launch launch = epilogue_.launch(device, text_, kernel, grid, kProductThreads, own);
  launch.kernel = fmt::format("fused {}tiles of {}x{}, {}+{} slots", prologue_ != nullptr ? "prologue and " : "",
                              p.tile_pixels, block_channels_, p.slots, p.result_slots);
  return launch;
}

}  // namespace cortado::cuda::hopper
