#include "backends/cuda/graphs_between_sums.h"

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <string>

namespace cortado::cuda {
namespace {

// A letter for each op: s is a sum, u an update, and b part of the backward pass.
Program program_of(const std::string& letters) {
  Program program;
  for (const char letter : letters) {
    Op& op = program.ops.emplace_back();
    if (letter == 's') op.kind = AllReduceOp{};
    op.stage = letter == 'b' ? Stage::kBackward : Stage::kUpdate;
  }
  return program;
}

TEST(GraphsBetweenSums, TheBackwardPassGoesOnBesideASumAndItsUpdates) {
  const std::vector<std::vector<int>> waits = {{}, {0}, {1}, {2}, {2}, {1}, {5, 3}};
  const std::vector<GraphPiece> expected = {{0, 2, false, false, -1},
                                            {2, 3, true, true, 0},
                                            {3, 5, false, true, 0},
                                            {5, 6, false, false, -1},
                                            {6, 7, false, false, 2}};
  EXPECT_EQ(cut_at_sums(program_of("bbsuubb"), waits), expected);
}

TEST(GraphsBetweenSums, EveryOpFollowsThoseThatItWaitsFor) {
  std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the cases must repeat
  for (int trial = 0; trial < 200; ++trial) {
    std::string letters;
    std::vector<std::vector<int>> waits(20);
    for (int at = 0; at < std::ssize(waits); ++at) {
      letters += "bbuus"[random() % 5];
      while (at > 0 && random() % 3 != 0) waits[at].push_back(static_cast<int>(random() % at));
    }
    SCOPED_TRACE(letters);
    const std::vector<GraphPiece> pieces =
        cut_at_sums(program_of(letters), trial % 10 == 0 ? std::vector<std::vector<int>>() : waits);

    std::vector<std::set<int>> ended_after;  // by piece
    std::set<int> ended_on_stream[2];
    int next = 0;
    for (const GraphPiece& piece : pieces) {
      std::set<int>& ended = ended_on_stream[piece.is_aside ? 1 : 0];
      if (piece.awaited_piece >= 0) ended.merge(std::set(ended_after.at(piece.awaited_piece)));
      ASSERT_EQ(piece.begin, next);
      EXPECT_TRUE(!piece.is_sum || piece.end == piece.begin + 1);
      for (; next < piece.end; ++next) {
        EXPECT_EQ(piece.is_sum, letters[next] == 's');
        for (const int earlier : waits[next]) EXPECT_TRUE(ended.contains(earlier)) << next << " and " << earlier;
        ended.insert(next);
      }
      ended_after.push_back(ended);
    }
    EXPECT_EQ(next, std::ssize(letters));
  }
}

}  // namespace
}  // namespace cortado::cuda
