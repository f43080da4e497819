#pragma once

#include <cstdint>
#include <vector>

#include "cortado/ops.h"

namespace cortado {

// Makes each element along one axis from one element of the source, or from a blend of two, at places that are known
// beforehand. Resizing, padding and picking by a list are such maps.
class AxisMap {
 public:
  // `size` is the source's. Throws a UserError if a float cannot hold each of its places, or of the `new_size`.
  AxisMap(int axis, int64_t size, int64_t new_size);

  // Each adds an element to the result. A blend lies between a place and the next one, or at `last` if it is beyond
  // that.
  void pick(int64_t place);
  void blend(double position, int64_t last);

  Value apply(Value x) const;
  Value gradient(Value dy) const;

 private:
  struct Use {
    float result = 0, share = 0;
  };
  // For each element of the source, the results that it goes into.
  std::vector<std::vector<Use>> uses() const;
  Value gathered_gradient(Value dy, const std::vector<std::vector<Use>>& uses, size_t most) const;
  // Of a matrix with a row for each element along the axis.
  Value gradient_of_rows(Value dy) const;

  int axis_;
  int64_t size_;
  bool blends_ = false;
  std::vector<float> lower_, upper_, upper_share_;
};

}  // namespace cortado
