#pragma once

#include <algorithm>
#include <vector>

#include "kernels/grid.h"

namespace cortado::cuda {

// The sizes up to `most` that cut `length` into pieces as even as they can be, the largest first.
inline std::vector<int> even_sizes(int length, int most) {
  std::vector<int> sizes;
  for (int size = std::min(length, most); size > 0; --size) {
    size = kernels::divide_up(length, kernels::divide_up(length, size));
    sizes.push_back(size);
  }
  return sizes;
}

}  // namespace cortado::cuda
