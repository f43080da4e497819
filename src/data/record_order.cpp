#include "data/record_order.h"

#include <algorithm>
#include <bit>

namespace cortado {

// A Feistel network permutes the numbers of 2 * half_bits bits. Applying it until the result is below `count` permutes
// just those.
int64_t permuted(int64_t index, int64_t count, const Random& random) {
  constexpr uint64_t kRounds = 8;
  const int half_bits = std::max(3, (static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t high = value >> half_bits, low = value & mask;
      value = low << half_bits | ((high + random.bits(low * kRounds + round)) & mask);
    }
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

}  // namespace cortado
