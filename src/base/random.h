#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace cortado {

// Counter-based random numbers for the host: each is a function of a key and an index, so nothing has to be saved
// to resume, and the order of the draws does not matter.
class Random {
 public:
  explicit Random(uint64_t seed) : key_(mix(seed)) {}

  // An independent stream, such as one for each layer or epoch.
  Random fork(uint64_t label) const { return Random(bits(label) ^ 0x5851f42d4c957f2dULL); }
  Random fork(std::string_view label) const {
    Random result = fork(label.size());
    for (const char c : label) result = result.fork(static_cast<unsigned char>(c));
    return result;
  }

  uint64_t bits(uint64_t index) const { return mix(key_ + 0x9e3779b97f4a7c15ULL * (index + 1)); }
  // In [0, bound).
  uint64_t below(uint64_t index, uint64_t bound) const { return bits(index) % bound; }
  // In [0, 1).
  float uniform(uint64_t index) const { return static_cast<float>(bits(index) >> 40) * 0x1p-24F; }
  float gaussian(uint64_t index) const {
    const uint64_t word = bits(index);
    const float radius = static_cast<float>((word >> 40) + 1) * 0x1p-24F;
    const float turn = static_cast<float>(word & 0xffffff) * 0x1p-24F;
    return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
  }

 private:
  // SplitMix64's finaliser.
  static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
  }

  uint64_t key_;
};

}  // namespace cortado
