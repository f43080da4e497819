#pragma once

#include <optional>
#include <string>

#include "job/scoring.h"
#include "ranks/ranks.h"

// All ranks call these with no pass in flight. The means are the same on all of them.
namespace cortado {

Scores mean_over_ranks(const Ranks& ranks, const Scores& own);

// Runs this rank's part of a test's passes, and returns their scores as bytes. It does not wait for other ranks. If the
// passes must run `in_order`, or the net writes a file, rank 0 runs them all.
std::string score_own_part(const Ranks& ranks, NetRunner& runner, int kind, ScoringOptions options, bool in_order);
// The scores that those bytes hold on all ranks, in the order of the ranks.
std::vector<Scores> gather_scores(const Ranks& ranks, const std::string& encoded);
// The very figures that score() gives on one rank. Nothing if any rank was interrupted.
std::optional<Scores> mean_of_parts(const Ranks& ranks, const std::string& own_part, const ScoringOptions& options);

// The layer of the net that writes a file, or null.
const NetLayer* find_sink(const Net& net);

}  // namespace cortado
