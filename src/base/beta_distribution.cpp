#include "base/beta_distribution.h"

#include <cmath>

namespace cortado {
namespace {

// The regularised incomplete beta function, by its hypergeometric series, which converges well up to x = 1/2.
double probability_below(double x, double alpha, double log_beta) {
  double total = 0, term = 1;
  for (int n = 0; term > 1e-12 * total; ++n) {
    total += term;
    term *= x * (2 * alpha + n) / (alpha + 1 + n);
  }
  return total * std::exp(alpha * std::log(x * (1 - x)) - log_beta) / alpha;
}

}  // namespace

std::vector<float> symmetric_beta_quantiles(double alpha, int count) {
  constexpr int kHalvings = 24;  // a float's bits
  const double log_beta = 2 * std::lgamma(alpha) - std::lgamma(2 * alpha);
  std::vector<float> quantiles(count);
  for (int i = 0; i < count / 2; ++i) {
    double x = 0.25, step = 0.125;
    for (int halving = 0; halving < kHalvings; ++halving, step /= 2) {
      x += probability_below(x, alpha, log_beta) < (i + 0.5) / count ? step : -step;
    }
    quantiles[i] = static_cast<float>(x);
    quantiles[count - 1 - i] = static_cast<float>(1 - x);
  }
  return quantiles;
}

}  // namespace cortado
