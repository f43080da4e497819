#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "kernels/elements.h"

// Elementary functions without calls or branches, so that a host compiler vectorises the loops that use them. Each is
// good to a few units in the last place, and treats zeros, infinities and NaN as <cmath> does.
namespace cortado::kernels::host_math {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
constexpr float kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;

inline float power_of_two(int32_t exponent) { return float_of(static_cast<uint32_t>(exponent + 127) << 23); }

// e^r - 1 for |r| <= ln(2) / 2, by its Taylor series.
inline float small_expm1(float r) {
  return r + r * r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r * (1.F / 720 + r * (1.F / 5040))))));
}

inline float exp(float x) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  x = least(greatest(x, -104.F), 89.F);
  const float shifted = x * 1.44269504F + kRounder, n = shifted - kRounder;
  const auto exponent = static_cast<int32_t>(bits_of(shifted) - bits_of(kRounder));
  // Two factors reach both subnormal results and overflow.
  const int32_t half = exponent >> 1;
  return (1 + small_expm1(x - n * kLn2High - n * kLn2Low)) * power_of_two(half) * power_of_two(exponent - half);
}

inline float log(float x) {
  const bool subnormal = x < 0x1p-126F;
  // x = m * 2^e with m between sqrt(1/2) and sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)).
  const uint32_t moved = bits_of(subnormal ? x * 0x1p23F : x) - 0x3f3504f3U;
  const float e = static_cast<float>(static_cast<int32_t>(moved) >> 23) - (subnormal ? 23.F : 0.F);
  const float f = float_of((moved & 0x7fffffU) + 0x3f3504f3U) - 1, s = f / (2 + f), z = s * s;
  const float rest = z * (2.F / 3 + z * (2.F / 5 + z * (2.F / 7 + z * (2.F / 9))));
  const float finite = e * kLn2High + (e * kLn2Low + (f - s * (f - rest)));
  const float positive = x == kInfinity ? x : finite, other = x == 0 ? -kInfinity : kNan;
  return x > 0 ? positive : other;
}

inline float log1p(float x) {
  // The second term gives back what the rounding of the sum lost.
  const float sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return log(sum) + (std::fabs(lost) < 1 ? lost : 0.F);
}

inline float tanh(float x) {
  const float twice = least(2 * std::fabs(x), 40.F);
  const float near = small_expm1(twice), far = exp(twice) - 1, rise = twice < 0.34F ? near : far;
  return std::copysign(rise / (rise + 2), x);
}

// Unlike exp(), this needs no subnormal powers, and makes up for one factor of 2 in its polynomial.
inline float sigmoid(float x) {
  constexpr float kRounder = 0x1.8p23F;
  const float power = least(greatest(-x, -20.F), 89.F);
  const float shifted = power * 1.44269504F + kRounder, n = shifted - kRounder;
  const float r = power - n * kLn2High - n * kLn2Low;
  const float twice = 2 + r * (2 + r * (1 + r * (1.F / 3 + r * (1.F / 12 + r * (1.F / 60 + r * (1.F / 360))))));
  return 1 / (1 + twice * float_of((bits_of(shifted) + 126) << 23));
}

// Its error is small only in absolute terms.
inline float normal_cdf(float x) {
  const float tail = exp(log2_normal_tail(std::fabs(x)) * 0.693147181F);
  return x < 0 ? tail : 1 - tail;
}

// For |x| <= 2 pi.
inline float cos(float x) {
  // cos x = sin r with |r| <= pi / 2.
  const float size = std::fabs(x), r = 1.57079633F - least(size, 6.28318531F - size), z = r * r;
  return r + r * z * (-1.F / 6 + z * (1.F / 120 + z * (-1.F / 5040 + z * (1.F / 362880 + z * (-1.F / 39916800)))));
}

}  // namespace cortado::kernels::host_math
