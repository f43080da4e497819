#pragma once

#include <vector>

namespace cortado {

// The middles of `count` equally likely parts of Beta(alpha, alpha), in rising order. `count` is even.
std::vector<float> symmetric_beta_quantiles(double alpha, int count);

}  // namespace cortado
