#include "report/memory/batch_search.h"

#include <algorithm>
#include <utility>

#include "cortado/shape.h"

namespace cortado {
namespace {

// Where the line through two trials meets the limit. A flat line is taken to end on the far side.
int64_t batch_at(int64_t limit_bytes, BatchSearch::Trial a, BatchSearch::Trial b) {
  const double slope = static_cast<double>(b.bytes - a.bytes) / static_cast<double>(b.batch - a.batch);
  if (slope <= 0) return b.bytes <= limit_bytes ? Shape::kMaxCount : 1;
  const double batch = static_cast<double>(b.batch) + static_cast<double>(limit_bytes - b.bytes) / slope;
  return static_cast<int64_t>(std::clamp(batch, 1.0, static_cast<double>(Shape::kMaxCount)));
}

}  // namespace

int64_t BatchSearch::largest_fitting() const {
  // After this many guesses, the totals are not on a line, and halving is quicker.
  constexpr int kMostGuesses = 8;
  if (known.batch == 0 || fixed_bytes > limit_bytes) return 0;
  int64_t fitting = 0, too_large = Shape::kMaxCount;
  (known.bytes <= limit_bytes ? fitting : too_large) = known.batch;
  Trial before{0, fixed_bytes}, last = known;
  bool can_guess = true;
  for (int trials = 0; too_large > 1 && round_down(too_large - 1) > fitting; ++trials) {
    int64_t guess =
        can_guess && trials < kMostGuesses ? batch_at(limit_bytes, before, last) : (fitting + too_large) / 2;
    if (fitting <= likely_cap) guess = std::min(guess, likely_cap);
    guess = std::clamp(guess, fitting + 1, too_large - 1);
    while (round_down(guess) <= fitting) ++guess;
    const int64_t batch = round_down(guess);

    const std::optional<int64_t> bytes = bytes_at(batch);
    (bytes && *bytes <= limit_bytes ? fitting : too_large) = batch;
    can_guess = bytes.has_value();
    if (bytes) before = std::exchange(last, {batch, *bytes});
  }
  return fitting;
}

}  // namespace cortado
