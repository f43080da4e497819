#pragma once

#include "job/scoring.h"
#include "ranks/ranks.h"

// All ranks call these together, with no pass in flight, and get the same result.
namespace cortado {

Scores mean_over_ranks(const Ranks& ranks, const Scores& own);

// As score(), with the very same figures, but each rank runs a part of the passes. If they must run `in_order`, or the
// net writes a file, rank 0 runs them all. Nothing if any rank was interrupted.
std::optional<Scores> score_together(const Ranks& ranks, NetRunner& runner, int kind, ScoringOptions options,
                                     bool in_order);

// The layer of the net that writes a file, or null.
const NetLayer* find_sink(const Net& net);

}  // namespace cortado
