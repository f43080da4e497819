#pragma once

#include "backends/reference.h"

namespace cortado::op_table {

struct Convolution {
  Shape x, weights;
  std::vector<int64_t> stride, pad, dilation;
  int64_t groups = 1;

  ConvolutionGeometry geometry() const {
    const auto each = [&](const std::vector<int64_t>& given, int64_t usual) {
      return given.size() > 1 ? given : std::vector<int64_t>(x.rank() - 2, given.empty() ? usual : given[0]);
    };
    return {each(stride, 1), each(pad, 0), each(dilation, 1), groups};
  }
};

Tensor convolved(Trial& t, const Convolution& c, const Tensor& x, const Tensor& w);
Tensor data_gradient_of(Trial& t, const Convolution& c, const Tensor& dy, const Tensor& w);
Tensor weight_gradient_of(Trial& t, const Convolution& c, const Tensor& x, const Tensor& dy);

}  // namespace cortado::op_table
