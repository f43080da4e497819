#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cortado/ops.h"

namespace cortado::sweep {

// One op and its gradients. A deconvolution is the data gradient of a convolution, and so is one of those.
struct Problem {
  enum class Kind : uint8_t { kConvolution, kProduct, kMaxPool, kAveragePool };
  Kind kind = Kind::kConvolution;
  // A product has x [M, K, 1] and weights [N, K, 1]. A pooling has the weights of a depthwise convolution.
  Shape x, weights;
  ConvolutionGeometry geometry;

  bool is_pooling() const { return kind == Kind::kMaxPool || kind == Kind::kAveragePool; }
  Shape y() const;
  double flops() const;  // in one direction
};

// "convolution 8x16x9x9 32x16x3x3 stride 1x1 pad 1x1 dilation 1x1 groups 1"
std::string to_string(const Problem& problem);
Problem parse_problem(const std::string& line);

// Those of a prototxt. Throws a UserError if the net cannot be set up.
std::vector<Problem> problems_of_net(const std::string& path);
// Half are `known` ones at another batch size, if there are any. The rest are made up, in the forms that nets have.
std::vector<Problem> draw_problems(uint64_t seed, int count, const std::vector<Problem>& known, bool rare);

}  // namespace cortado::sweep
