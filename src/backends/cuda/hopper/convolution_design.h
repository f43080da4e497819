#pragma once

#include <string>

#include "backends/cuda/hopper/parts.h"

namespace cortado::cuda::hopper {

// The sizes with which convolution.cuh runs a Problem, forward or as the data gradient.
class ConvolutionDesign {
 public:
  // Where the results go: straight to memory, to a generated epilogue, or to be added to those of other blocks.
  enum class Ending : uint8_t { kStore, kEpilogue, kSplit };
  ConvolutionDesign(const Problem& p, Ending ending, const Resources& resources);

  bool fits() const;
  const Images& output() const { return output_; }
  int splits() const;
  int stack() const { return stack_; }
  int tile_height() const { return tile_height_; }
  // The rows of a tile whose results go through shared memory together.
  int piece_height() const;
  // With an epilogue, its x counts the blocks of channels, and at most `most_splits` blocks share each.
  dim3 grid(int multiprocessors, int most_splits) const;
  int shared_bytes() const;
  // The scratch holds these two.
  int64_t packed_bytes() const;
  int64_t partial_bytes() const;
  // About how long the kernels of a split design take.
  double split_cycles() const;

  // All of the kernels' text but their ending.
  std::string text() const;
  ConvolutionArguments arguments(std::byte* scratch) const;
  // Lays the weights out, as must be done before each run. `text` is the whole one.
  std::function<void(cudaStream_t)> prepare_packing(KernelCompiler& compiler, const std::string& text,
                                                    const ConvolutionArguments& arguments) const;

 private:
  Tiling tiling() const;
  int a_blocks() const { return divide_up(output_.channels, kWarpgroupChannels); }
  // A set has a tile for each warpgroup.
  int tile_sets() const { return divide_up(tiling().count, kConvolvingWarpgroups); }
  int64_t tasks() const { return int64_t{tile_sets()} * a_blocks(); }
  int chunks() const { return divide_up(bytes_met_, chunk_bytes_); }
  int plane_taps() const { return p_.planes.taps + stack_ - 1; }
  int filter_rows() const { return plane_taps() * chunks() * p_.rows.taps; }
  int64_t bytes_of_split() const;
  Box input_box() const;
  int input_slot_bytes() const { return swizzle_aligned(input_box().height * input_box().width * chunk_bytes_); }
  int tap_bytes() const { return kWarpgroupChannels * chunk_bytes_; }
  int weight_slot_bytes() const { return p_.columns.taps * tap_bytes(); }
  bool keeps_weights() const;
  int least_input_bytes() const;
  int wanted_weight_bytes() const;
  int output_stage_bytes() const;
  int input_slots() const;
  int weight_slots() const;

  Problem p_;
  Ending ending_;
  Resources resources_;
  bool is_turned_;  // a data gradient is a convolution of dy, with the filter turned round and the channels' parts
                    // swapped
  Images input_, output_;
  int bytes_met_, chunk_bytes_, stack_, tile_height_ = 0;
};

}  // namespace cortado::cuda::hopper
