#pragma once

#include <cstdint>
#include <limits>

#include "ir/op.h"

// Ranking scores and choosing among boxes. Each function is one SelectionOp, whose results have fixed shapes and the
// same bits on every backend. None has a derivative or an ONNX form.
//
// Of equal scores the earlier one ranks higher. A score of minus infinity or NaN is absent, and is never chosen.
// A box is x1, y1, x2, y2. Places are floats, and -1 stands for none.
namespace cortado {

constexpr double kAbsentScore = -std::numeric_limits<double>::infinity();

struct Ranked {
  Value scores;  // falling, and then minus infinity
  Value places;  // along the last axis of the operand, and then -1
};
// The best k of each row of scores [..., n], as [..., k]. With k = n it is a stable sort.
Ranked top_k(Value scores, int64_t k);

// [..., n]: 1 for the best counts[...] of each row of scores [..., n], and 0 for the others. `counts` is [..., 1], and
// is cut to integers.
Value mark_best(Value scores, Value counts);

// Non-maximum suppression. It takes the boxes [..., n, 4] in turn where `valid` [..., n] is not 0, and keeps one whose
// overlap with every kept one is at most the threshold. It gives the places of the first `limit`, as [..., limit].
Value suppress(Value boxes, Value valid, int64_t limit, const Suppression& options);

// All are [G, P]. An overlap up to 1e-6 counts as none.
struct Matches {
  // Again and again the free candidate and the free truth of greatest overlap are paired. Ties go to the first
  // candidate, and then to the first truth.
  Value paired;
  Value nearest;  // the first truth of greatest overlap, paired or not
  Value overlap;  // with that truth, or 0
};
// Matches each of G groups of candidates [G or 1, P, 4] with the rows of truths [R, 4] whose `group_of_truth` [R] is
// its number. A truth of no such group is skipped.
Matches match_boxes(Value candidates, Value truths, Value group_of_truth, int64_t groups);

// For each of boxes [D, 4], the first of the truths [R, 4] in its own group that it overlaps most, if only by 0. The
// results are [D, 1], and the scores are the overlaps. `side_offset` is as in Suppression.
Ranked nearest_boxes(Value boxes, Value group_of_box, Value truths, Value group_of_truth, float side_offset);

constexpr int kLongestSortWithoutWorkspace = 2048;
int64_t selection_workspace_bytes(const Op& op);

}  // namespace cortado
