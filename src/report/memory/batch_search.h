#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace cortado {

// Finds the largest batch size that fits a limit. Each trial makes a plan, which can take a second, so the guesses
// follow a line through the last two totals.
struct BatchSearch {
  struct Trial {
    int64_t batch = 0, bytes = 0;
  };

  int64_t limit_bytes = 0;
  int64_t fixed_bytes = 0;  // that every batch needs
  Trial known;              // the job's own batch; 0 if it has none
  int64_t likely_cap = 0;   // past this, a blob would be too large
  // The least that a batch needs, which grows with it. Nothing if the net cannot have that batch.
  std::function<std::optional<int64_t>(int64_t batch)> bytes_at;
  // The largest size that may be answered, up to this one. 1 always may.
  std::function<int64_t(int64_t batch)> round_down = [](int64_t batch) { return batch; };

  // 0 if none fits.
  int64_t largest_fitting() const;
};

}  // namespace cortado
