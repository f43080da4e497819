#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ir/program.h"

// A fusion is a convolution and the MapOp that reads its result, the epilogue, as neighbours in a Program. Before a
// product of pixels may stand the MapOp that makes its input, the prologue. The ops keep their meaning and their
// buffers, so a backend may run them one by one or as one kernel, whichever is faster.
namespace cortado {

constexpr int kLargestHaloFilter = 11;   // along each axis
constexpr int kLargestHaloDilation = 8;  // the longest step of Hopper's copy engine

// Forward or the data gradient of a 1 x 1 filter, without groups, stride, padding or bias: a product of pixels and
// weights.
bool is_pixel_product(const Op& op);
// Any direction of a 3 x 3 or 5 x 5 filter for each channel, at stride 1 or 2, without bias.
bool is_small_depthwise(const Op& op);
// A filter of two or three axes and several taps, at stride 1, for which a tile of pixels is fetched once with its
// halo.
bool suits_halo_kernels(const Shape& weights, const ConvolutionGeometry& geometry);

// Whether the op is a convolution that can take an epilogue.
bool takes_epilogue(const Program& program, const Op& op);
// Whether it also reads so little that running it again is cheaper than reading its result back.
bool is_cheap_to_repeat(const Program& program, const Op& op);
// Whether `op` is a MapOp that can work on `result` pixel by pixel, as the convolution makes it.
bool is_epilogue_for(const Program& program, const Op& op, const View& result);

// Whether a MapOp's operand changes only along axis 1.
bool is_per_channel(const View& view);
// Which nodes of a MapOp depend on the input `source`.
std::vector<bool> followers_of(const Op& op, const View& source);

// The input of `op` that differs from pixel to pixel, if `op` is a MapOp that a product of pixels can apply to that
// input as it loads it; else -1.
int prologue_source(const Program& program, const Op& op);
// From one pixel to the next, in images of more than one.
int64_t pixel_stride(const View& images);

// The node of `epilogue` that adds two results, if nothing else uses either; else -1. Such a pair of products is one
// product with a longer sum.
int node_that_adds(const Op& epilogue, const View& first, const View& second);

// Whether the op is a MapOp without sums and outside any fusion, and so small that its launch takes much of its time.
bool is_small_map(const Program& program, size_t at);

// The fusion that starts at an op, or that op alone.
std::span<const Op> fusion_at(const Program& program, size_t first);
// What the fusion costs when it runs as one kernel.
OpCost cost_of(const Program& program, std::span<const Op> fusion);

// The epilogue of a fusion, less its prologue, as one kernel runs it: the first convolution's result stands for the sum
// of all, and is also among the outputs if it must be stored. That of a lone convolution only stores the result.
Op epilogue_of(std::span<const Op> fusion);

}  // namespace cortado
