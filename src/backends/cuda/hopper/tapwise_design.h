#pragma once

#include <array>
#include <vector>

#include "backends/cuda/hopper/kernel_source.h"
#include "backends/cuda/hopper/tapwise_arguments.h"

// How tapwise.cuh shares a convolution among its blocks.
namespace cortado::cuda::hopper {

struct TapwiseBlock {
  int rows, columns;    // of its product
  int slots, resident;  // the second counts the blocks on a multiprocessor

  int slot_bytes() const { return (rows + columns) * kLineBytes; }
};
constexpr TapwiseBlock kTapwiseBlocks[] = {
    {128, 256, 4, 1}, {128, 128, 3, 2}, {128, 64, 3, 3}, {64, 256, 5, 1}, {64, 128, 3, 3}};

struct TapwiseDesign {
  TapwiseBlock block;
  std::array<TapAxis, kTapAxes> axes;
  std::vector<int> parts;  // of each tap of a weight gradient
  dim3 grid;
  int64_t scratch_bytes = 0;
  double cycles = 0;  // an estimate
};

// One for each kind of block, the fastest first. None if the kernels do not cover the convolution.
std::vector<TapwiseDesign> tapwise_designs(const kernels::ConvolutionOperands& c, const Resources& resources);

}  // namespace cortado::cuda::hopper
