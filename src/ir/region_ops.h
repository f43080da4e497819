#pragma once

#include "cortado/ops.h"
#include "ir/op.h"

// Pooling over R regions of x [N, C, H, W], each with h x w bins. A layer that makes these calls has a backward pass
// of its own. On a tape, pool_regions becomes calls of cortado/ops.h, but for kMax, which needs an exporter too.
//
//   kMax                    [R, C, h, w]: the largest element of each bin, the first in row order among equals
//   kPositionSensitiveMean  [R, C / (h w), h, w]: output (c, i, j) is the mean of channel (c h + i) w + j in bin (i, j)
//   kBilinear               [R, C, h, w]: x at a point, which is moved onto the pixels if it lies within half a pixel
//
// An empty bin, a point further out, and a region of an image that x lacks give 0.
namespace cortado {

struct Regions {
  RegionPoolOp::Kind kind = RegionPoolOp::Kind::kMax;
  Value images;  // [R]
  // [R, h, 2] and [R, w, 2]: each bin's first pixel and the one after its last, which are clipped to the image. For
  // kBilinear, [R, h] and [R, w]: the points. None of these numbers may fall from one bin to the next.
  Value rows, columns;
};

struct PooledRegions {
  Value values;
  Value places;  // for kMax: each winner's row * W + column, or -1
};
PooledRegions pool_regions(Value x, const Regions& regions);
// For kMax, a winner gets its gradient only if it lies in its bin of `regions`.
Value pool_regions_gradient(Value dy, Value places, const Shape& x_shape, const Regions& regions);

}  // namespace cortado
