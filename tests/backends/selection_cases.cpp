#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference.h"
#include "ir/selection_ops.h"

namespace cortado::op_table {
namespace {

void expect_exactly(Trial& t, const std::string& name, Value value, const Numbers& numbers) {
  t.expect(name, t.derive(value, {}, [&] { return Reference{numbers, Numbers(numbers.size())}; }));
}

// Many ties, and a share of absent ones.
Filler scores(double absent) {
  return [absent](double uniform, int64_t index) {
    if (uniform < absent) return index % 2 == 0 ? -HUGE_VAL : static_cast<double>(NAN);
    return index % 5 == 0 ? std::round(uniform * 8 - 4) : static_cast<float>(uniform * 8 - 4);
  };
}

// The places of a row's present scores, best first.
std::vector<int64_t> ranking(const Tensor& x, int64_t row) {
  const int64_t length = x.shape()[-1];
  const auto score = [&](int64_t place) { return x.numbers()[row * length + place]; };
  std::vector<int64_t> places(length);
  std::iota(places.begin(), places.end(), 0);
  std::erase_if(places, [&](int64_t place) { return !(score(place) > -HUGE_VAL); });
  std::ranges::stable_sort(places, [&](int64_t a, int64_t b) { return score(a) > score(b); });
  return places;
}

Case ranks(const std::string& why, int64_t rows, int64_t length, int64_t k, const Filler& filler) {
  return {"top_k and mark_best: " + why, [=](Trial& t) {
            const Tensor x = t.input({{rows, length}}, filler);
            const Tensor counts =
                t.input({{rows, 1}}, cycle({static_cast<double>(k), 0, 2.5, -1, static_cast<double>(length + 1)}));
            Numbers best(rows * k, -HUGE_VAL), places(rows * k, -1), marks(rows * length);
            for (int64_t row = 0; row < rows; ++row) {
              const std::vector<int64_t> order = ranking(x, row);
              for (int64_t i = 0; i < std::ssize(order); ++i) {
                marks[row * length + order[i]] = static_cast<double>(i + 1) <= counts.numbers()[row] ? 1 : 0;
                if (i >= k) continue;
                places[row * k + i] = static_cast<double>(order[i]);
                best[row * k + i] = x.numbers()[row * length + order[i]];
              }
            }
            const Ranked ranked = top_k(x.value, k);
            expect_exactly(t, "scores", ranked.scores, best);
            expect_exactly(t, "places", ranked.places, places);
            expect_exactly(t, "marks", mark_best(x.value, counts.value), marks);
          }};
}

// Whole numbers, so that overlaps tie. Some boxes have no area or are inside out.
Filler corners(int size) {
  return
      [size](double uniform, int64_t index) { return std::floor(uniform * size) + (index % 4 < 2 ? 0 : size * 0.75); };
}

float overlap(const Tensor& a, int64_t i, const Tensor& b, int64_t k, double offset = 0) {
  const double *p = &a.numbers()[4 * i], *q = &b.numbers()[4 * k];
  const auto common = [&](int axis) {
    return std::max(0.0, std::min(p[axis + 2], q[axis + 2]) - std::max(p[axis], q[axis]) + offset);
  };
  const auto area = [&](const double* box) { return (box[2] - box[0] + offset) * (box[3] - box[1] + offset); };
  const double both = common(0) * common(1);
  return both > 0 ? static_cast<float>(both / (area(p) + area(q) - both)) : 0;
}

Case suppression(const std::string& why, int64_t rows, int64_t length, int64_t limit, const Suppression& options) {
  return {"suppress: " + why, [=](Trial& t) {
            const Tensor boxes = t.input({{rows, length, 4}}, corners(24));
            const Tensor valid = t.input({{rows, length}}, [=](double uniform, int64_t index) {
              return index >= length && uniform > 0.2 ? 1.0 : 0.0;
            });
            Numbers places;
            for (int64_t row = 0; row < rows; ++row) {
              std::vector<int64_t> kept;
              float threshold = options.threshold;
              for (int64_t i = row * length; i < (row + 1) * length; ++i) {
                const auto hides = [&](int64_t k) {
                  return overlap(boxes, i, boxes, k, options.side_offset) > threshold;
                };
                if (valid.numbers()[i] == 0 || std::ranges::any_of(kept, hides)) continue;
                kept.push_back(i);
                if (threshold > 0.5) threshold *= options.eta;
              }
              for (int64_t i = 0; i < limit; ++i) {
                places.push_back(static_cast<double>(i < std::ssize(kept) ? kept[i] - row * length : -1));
              }
            }
            expect_exactly(t, "places", suppress(boxes.value, valid.value, limit, options), places);
          }};
}

// `first` is the group's first candidate.
Numbers pair_greedily(const Tensor& candidates, int64_t first, const Tensor& truths, std::vector<int64_t> free) {
  Numbers paired(candidates.shape()[1], -1);
  while (true) {
    float most = 0;
    int64_t candidate = -1, truth = -1;
    for (int64_t i = 0; i < std::ssize(paired); ++i) {
      for (size_t k = 0; paired[i] < 0 && k < free.size(); ++k) {
        const float found = overlap(candidates, first + i, truths, free[k]);
        if (found > most) std::tie(most, candidate, truth) = std::tuple(found, i, free[k]);
      }
    }
    if (candidate < 0) return paired;
    paired[candidate] = static_cast<double>(truth);
    std::erase(free, truth);
  }
}

// The last group has no truths.
Case matching(const std::string& why, int groups, bool shares, int64_t length, int64_t count, int size) {
  return {"match_boxes: " + why, [=](Trial& t) {
            const Tensor candidates = t.input({{shares ? 1 : groups, length, 4}}, corners(size));
            const Tensor truths = t.input({{count, 4}}, corners(size));
            const Tensor owners = t.input({{count}}, integers(-1, groups - 2));
            Numbers paired, nearest(groups * length, -1), overlaps(groups * length);
            for (int group = 0; group < groups; ++group) {
              const int64_t first = shares ? 0 : group * length;
              std::vector<int64_t> own;
              for (int64_t k = 0; k < count; ++k) {
                if (owners.numbers()[k] == group) own.push_back(k);
              }
              for (int64_t i = 0; i < length; ++i) {
                for (const int64_t k : own) {
                  const float found = overlap(candidates, first + i, truths, k);
                  if (found <= overlaps[group * length + i]) continue;
                  overlaps[group * length + i] = found;
                  nearest[group * length + i] = static_cast<double>(k);
                }
              }
              std::ranges::copy(pair_greedily(candidates, first, truths, own), std::back_inserter(paired));
            }
            const Matches matches = match_boxes(candidates.value, truths.value, owners.value, groups);
            expect_exactly(t, "paired", matches.paired, paired);
            expect_exactly(t, "nearest", matches.nearest, nearest);
            expect_exactly(t, "overlap", matches.overlap, overlaps);
          }};
}

void nearest_truths(Trial& t) {
  constexpr int64_t kBoxes = 90, kTruths = 700;
  const Tensor boxes = t.input({{kBoxes, 4}}, corners(8)), groups = t.input({{kBoxes}}, integers(-1, 44));
  const Tensor truths = t.input({{kTruths, 4}}, corners(8)), owners = t.input({{kTruths}}, integers(-1, 40));
  Numbers overlaps(kBoxes, -HUGE_VAL), places(kBoxes, -1);
  for (int64_t i = 0; i < kBoxes; ++i) {
    for (int64_t k = 0; k < kTruths && groups.numbers()[i] >= 0; ++k) {
      if (owners.numbers()[k] != groups.numbers()[i] || overlap(boxes, i, truths, k, 1) <= overlaps[i]) continue;
      overlaps[i] = overlap(boxes, i, truths, k, 1);
      places[i] = static_cast<double>(k);
    }
  }
  const Ranked nearest = nearest_boxes(boxes.value, groups.value, truths.value, owners.value, 1);
  expect_exactly(t, "overlaps", nearest.scores, overlaps);
  expect_exactly(t, "places", nearest.places, places);
}

}  // namespace

std::vector<Case> selection_cases() {
  return {ranks("one score", 5, 1, 1, scores(0.3)),
          ranks("a whole sort", 5, 77, 77, scores(0.1)),
          ranks("a few of many", 5, 8732, 400, scores(0.1)),
          ranks("fewer are present than wanted", 5, 900, 400, scores(0.8)),
          ranks("all are equal", 5, 700, 300, cycle({0.0, -0.0})),
          ranks("a sort in the workspace", 2, 3000, 2500, scores(0)),
          suppression("a plain threshold", 4, 400, 400, {0.45F}),
          suppression("it stops at the limit", 3, 1500, 20, {0.7F, 1, 1}),
          suppression("a falling threshold", 4, 60, 64, {0.9F, 0.9F}),
          suppression("one box", 6, 1, 1, {0}),
          matching("shared candidates", 5, true, 1300, 30, 24),
          matching("contests and ties", 4, false, 50, 60, 4),
          matching("more truths than candidates", 3, true, 7, 200, 8),
          {"nearest_boxes", nearest_truths}};
}

}  // namespace cortado::op_table
