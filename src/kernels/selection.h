#pragma once

#include <cmath>
#include <cstdint>

#include "ir/selection_ops.h"
#include "kernels/elements.h"

// The kernels of ir/selection_ops.h. A team takes one row: a block of threads on a GPU, and one thread on a CPU. All
// its members run a kernel's code alike, and write to memory only within these calls, before and after which they wait
// for each other:
//   each(count, body)   calls body(i) for each i below count, in any order
//   best(count, key)    the same, and gives the greatest key(i), or 0
// Within them, next(counter) counts up atomically and gives the old number. `memory` is the team's own.
namespace cortado::kernels {

struct TeamMemory {
  static constexpr int kBins = 256, kKeys = kLongestSortWithoutWorkspace;
  uint64_t keys[kKeys];
  int bins[kBins];
};

// A team of one. Going backwards shows in tests that the order does not matter.
template <bool kBackwards = false>
struct SerialTeam {
  TeamMemory& memory;

  template <typename Body>
  void each(int count, Body body) const {
    for (int i = 0; i < count; ++i) body(kBackwards ? count - 1 - i : i);
  }
  template <typename Key>
  uint64_t best(int count, Key key) const {
    uint64_t found = 0;
    each(count, [&](int i) { found = greatest<uint64_t>(found, key(i)); });
    return found;
  }
  int next(int& counter) const { return counter++; }
};

// A number that is greater for a better score, and then for an earlier place. It is 0 for an absent score.
CORTADO_HOST_DEVICE uint64_t rank_key(float score, int place) {
  if (!(score > -INFINITY)) return 0;
  const uint32_t bits = score == 0 ? 0 : bits_as<uint32_t>(score);
  const uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(place);
}
CORTADO_HOST_DEVICE int place_of(uint64_t key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

CORTADO_HOST_DEVICE int next_power_of_two(int count) {
  int power = 1;
  while (power < count) power *= 2;
  return power;
}

// Radix selection: a bound that exactly the best `wanted` keys reach, or all present ones if those are fewer.
template <typename Team>
CORTADO_HOST_DEVICE uint64_t bound_of_best(const Team& team, const float* scores, int count, int wanted) {
  if (wanted <= 0) return ~uint64_t{0};
  if (wanted >= count) return 1;
  int* bins = team.memory.bins;
  uint64_t prefix = 0, known = 0;
  for (int shift = 56; shift >= 0; shift -= 8) {
    team.each(TeamMemory::kBins, [&](int bin) { bins[bin] = 0; });
    team.each(count, [&](int i) {
      const uint64_t key = rank_key(scores[i], i);
      if (key != 0 && (key & known) == prefix) team.next(bins[(key >> shift) & 255]);
    });
    int digit = TeamMemory::kBins - 1;
    for (; digit > 0 && bins[digit] < wanted; --digit) wanted -= bins[digit];
    prefix |= static_cast<uint64_t>(digit) << shift;
    known |= uint64_t{255} << shift;
    if (bins[digit] <= wanted) break;
  }
  return greatest<uint64_t>(prefix, 1);
}

// A bitonic network, into falling order. `count` is a power of two.
template <typename Team>
CORTADO_HOST_DEVICE void sort_keys(const Team& team, uint64_t* keys, int count) {
  for (int run = 2; run <= count; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      team.each(count / 2, [&](int pair) {
        const int low = 2 * pair - (pair & (gap - 1));
        const uint64_t a = keys[low], b = keys[low + gap];
        const bool swaps = (a < b) == ((low & run) == 0);
        keys[low] = swaps ? b : a;
        keys[low + gap] = swaps ? a : b;
      });
    }
  }
}

struct TopK {
  const float* scores;
  float *best_scores, *places;
  uint64_t* scratch;
  int rows, length, k;

  template <typename Team>
  CORTADO_HOST_DEVICE void operator()(const Team& team, int64_t row) const {
    const float* own = scores + row * length;
    uint64_t* keys = k > TeamMemory::kKeys ? scratch + row * next_power_of_two(k) : team.memory.keys;
    const uint64_t bound = bound_of_best(team, own, length, k);
    int& counter = team.memory.bins[0];
    team.each(1, [&](int) { counter = 0; });
    team.each(length, [&](int i) {
      const uint64_t key = rank_key(own[i], i);
      if (key >= bound) keys[team.next(counter)] = key;
    });
    const int found = counter, width = next_power_of_two(found);
    team.each(width - found, [&](int i) { keys[found + i] = 0; });
    sort_keys(team, keys, width);
    team.each(k, [&](int i) {
      best_scores[row * k + i] = i < found ? own[place_of(keys[i])] : -INFINITY;
      places[row * k + i] = static_cast<float>(i < found ? place_of(keys[i]) : -1);
    });
  }
};

struct MarkBest {
  const float *scores, *counts;
  float* marks;
  int rows, length;

  template <typename Team>
  CORTADO_HOST_DEVICE void operator()(const Team& team, int64_t row) const {
    const float* own = scores + row * length;
    const uint64_t bound = bound_of_best(team, own, length, narrow<int32_t>(counts[row]));
    team.each(length, [&](int i) { marks[row * length + i] = rank_key(own[i], i) >= bound ? 1.F : 0.F; });
  }
};

struct Corners {
  float x1, y1, x2, y2;
};

// A product that is rounded by itself, so that overlaps tie on a GPU where they tie on a CPU.
CORTADO_HOST_DEVICE float area_of(float width, float height) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(width, height);
#else
  return width * height;
#endif
}

// Intersection over union. Each side is longer by `offset`.
CORTADO_HOST_DEVICE float overlap_of(const Corners& a, const Corners& b, float offset = 0) {
  const float width = least(a.x2, b.x2) - greatest(a.x1, b.x1) + offset;
  const float height = least(a.y2, b.y2) - greatest(a.y1, b.y1) + offset;
  if (!(width > 0 && height > 0)) return 0;
  const float common = area_of(width, height);
  const float both =
      area_of(a.x2 - a.x1 + offset, a.y2 - a.y1 + offset) + area_of(b.x2 - b.x1 + offset, b.y2 - b.y1 + offset);
  return common / (both - common);
}

struct Suppress {
  const float* valid;
  const Corners* boxes;
  float* places;
  float* scratch;  // each box's greatest overlap with a kept one
  int rows, length, limit;
  float threshold, eta, side_offset;

  template <typename Team>
  CORTADO_HOST_DEVICE void operator()(const Team& team, int64_t row) const {
    const float* is_valid = valid + row * length;
    const Corners* own = boxes + row * length;
    float* worst = scratch + row * length;
    const auto end = static_cast<int>(team.best(length, [&](int i) {
      worst[i] = is_valid[i] != 0 ? 0.F : NAN;
      return static_cast<uint64_t>(is_valid[i] != 0 ? i + 1 : 0);
    }));
    float bound = threshold;
    int kept = 0;
    uint64_t key = team.best(end, [&](int i) { return is_valid[i] != 0 ? rank_key(0, i) : 0; });
    for (; key != 0 && kept < limit; ++kept) {
      const int place = place_of(key);
      const Corners box = own[place];
      if (eta < 1 && bound > 0.5F) bound *= eta;
      key = team.best(end - place, [&](int step) -> uint64_t {
        const int i = place + step;
        if (step == 0) places[row * limit + kept] = static_cast<float>(place);
        if (step == 0 || !(worst[i] <= bound)) return 0;
        const float overlap = overlap_of(own[i], box, side_offset);
        if (!(overlap <= worst[i])) worst[i] = overlap;
        return overlap <= bound ? rank_key(0, i) : 0;
      });
    }
    team.each(limit - kept, [&](int i) { places[row * limit + kept + i] = -1; });
  }
};

struct NearestBoxes {
  const float* group_of_truth;
  const Corners* truths;
  const float* group_of_box;
  const Corners* boxes;
  float *overlaps, *places;
  int rows, length;
  float side_offset;

  template <typename Team>
  CORTADO_HOST_DEVICE void operator()(const Team& team, int64_t row) const {
    const float group = group_of_box[row];
    const Corners box = boxes[row];
    const uint64_t key = team.best(group >= 0 ? length : 0, [&](int i) {
      return group_of_truth[i] == group ? rank_key(overlap_of(box, truths[i], side_offset), i) : 0;
    });
    team.each(1, [&](int) {
      overlaps[row] = key != 0 ? overlap_of(box, truths[place_of(key)], side_offset) : -INFINITY;
      places[row] = static_cast<float>(key != 0 ? place_of(key) : -1);
    });
  }
};

struct MatchBoxes {
  static constexpr float kLeastOverlap = 1e-6F;

  const Corners *candidates, *truths;
  const float* group_of_truth;
  float *paired, *nearest, *overlaps;
  // By truth, a bound on the key of its best free candidate. Then the truths, listed group by group.
  uint64_t* claims;
  int* listed;
  int rows, length, truth_count;
  bool shares_candidates;

  template <typename Team>
  CORTADO_HOST_DEVICE void operator()(const Team& team, int64_t group) const {
    const auto number = static_cast<float>(group);
    int* counters = team.memory.bins;
    team.each(2, [&](int i) { counters[i] = 0; });
    team.each(truth_count, [&](int truth) {
      if (group_of_truth[truth] >= 0 && group_of_truth[truth] < number) team.next(counters[0]);
    });
    int* list = listed + counters[0];
    team.each(truth_count, [&](int truth) {
      if (group_of_truth[truth] == number) list[team.next(counters[1])] = truth;
    });
    const int count = counters[1];

    const Corners* own = candidates + (shares_candidates ? 0 : group * length);
    float* pairs = paired + group * length;
    team.each(length, [&](int i) {
      const Corners box = own[i];
      float most = 0;
      int found = -1;
      for (int k = 0; k < count; ++k) {
        const int truth = list[k];
        const float overlap = overlap_of(box, truths[truth]);
        if (!(overlap > kLeastOverlap) || overlap < most || (overlap == most && truth > found)) continue;
        most = overlap;
        found = truth;
      }
      pairs[i] = -1;
      nearest[group * length + i] = static_cast<float>(found);
      overlaps[group * length + i] = most;
    });
    for (int k = 0; k < count; ++k) claim(team, own, pairs, list[k]);
    pair_up(team, own, pairs, list, count);
  }

  template <typename Team>
  CORTADO_HOST_DEVICE void claim(const Team& team, const Corners* own, const float* pairs, int truth) const {
    const Corners box = truths[truth];
    const uint64_t key = team.best(length, [&](int i) {
      const float overlap = overlap_of(own[i], box);
      return overlap > kLeastOverlap && pairs[i] < 0 ? rank_key(overlap, i) : 0;
    });
    team.each(1, [&](int) { claims[truth] = key; });
  }

  // A claim on a candidate that has been taken is renewed only when it comes up.
  template <typename Team>
  CORTADO_HOST_DEVICE void pair_up(const Team& team, const Corners* own, float* pairs, const int* list,
                                   int count) const {
    while (true) {
      const uint64_t top = team.best(count, [&](int k) { return claims[list[k]]; });
      if (top == 0) return;
      const int truth =
          place_of(team.best(count, [&](int k) { return claims[list[k]] == top ? rank_key(0, list[k]) : 0; }));
      if (pairs[place_of(top)] >= 0) {
        claim(team, own, pairs, truth);
        continue;
      }
      team.each(1, [&](int) {
        pairs[place_of(top)] = static_cast<float>(truth);
        claims[truth] = 0;
      });
    }
  }
};

}  // namespace cortado::kernels
