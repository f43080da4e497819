#pragma once

#include "ir/program.h"

// The rewrites of a Program. Each keeps its meaning, up to rounding.
namespace cortado {

// Applies the rewrites that the Program's target asks for, in the right order.
void compile(Program& program);

// Removes the ops and results that no output or state depends on.
void prune(Program& program);

// Joins MapOps over one domain that pass values to each other or read the same tensor.
void merge_maps(Program& program);

// Computes a pointwise value again inside the MapOps that read it, where that moves fewer bytes than storing it.
void inline_maps(Program& program);

// Pools before BatchNorm, Scale and ReLU instead of after them. Returns whether it found any.
bool pool_first(Program& program);

// Pools the rows of a large window first, and then the column of their results.
void separate_windows(Program& program);

// On a GPU, writes a concatenation of a few channels, or of a number that needs spare ones, with one MapOp.
void join_channels(Program& program);

// Has the pieces of a concatenation written straight into their place where strides allow, and copies the others.
void lower_concats(Program& program);

// Lets a convolution or a matrix product add its bias, and a convolution apply its ReLU, which libraries can do too.
void fuse_biases(Program& program);

// On the CPU, lets a convolution also add a residual that is ready before it, and clamp its result as ReLU6 does.
void fuse_residuals(Program& program);
// On the CPU, lets a convolution apply its bias and a swish, if all its readers begin with those.
void fuse_swishes(Program& program);

// Gives spare channels to the images of large convolutions whose own do not fill vectors, and to the Maps around them.
void pad_channels(Program& program);

// Moves each parameter's update up to where its gradient is whole, so that the gradient can be freed.
void hoist_updates(Program& program);

// Joins the many tiny ops that only write state, such as the updates of biases and running statistics.
void bundle_small_stores(Program& program);

// Has a recomputed pointwise value written by a later MapOp that reads the same tensors, such as BatchNorm's backward
// sums, and puts off its readers until then. For the planner, after it has added the repeats.
void join_repeats(Program& program);

// Repeats cheap convolutions for each of their readers, and transposes weights, so that more MapOps can be epilogues.
// For the planner, once ops have workspaces.
void prepare_epilogues(Program& program);

// Gathers the factors and offsets that are the same for all pixels, so that BatchNorm and Scale together take one
// multiply-add for each element, and their gradient two. It rounds otherwise, which only 16-bit activations hide.
void fold_channel_factors(Program& program);

// Moves each convolution down to the MapOp that can be its epilogue, and marks the two as a fusion. It comes last: no
// later rewrite may part them.
void fuse_epilogues(Program& program);

// Converts to float32 around narrow convolutions and products, which the CPU backend lacks.
void widen_products(Program& program);

}  // namespace cortado
