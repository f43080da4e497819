#pragma once

#include "ir/op.h"

namespace cortado {

// The same ConvolutionOp on the same memory, in the shape that a GPU's kernels are best at. In channels-last, axes can
// be joined or cut without moving anything:
// - A wide dilation, which no fast kernel takes, turns into the width of an image if the filter has only that axis.
// - Where the windows lie side by side in a row, the few channels of their pixels become those of one pixel.
// - Last axes that the filter spans from end to end become channels. If it spans all, the op is a plain product.
// Any other op comes back as it is.
Op restated_convolution(const Op& op);

}  // namespace cortado
