#include "report/memory/batch_search.h"

#include <gtest/gtest.h>

namespace cortado {
namespace {

TEST(BatchSearch, FindsTheLargestBatchInAFewTrials) {
  const auto need = [](int64_t batch) { return 1500 + 70 * batch + (batch > 40 ? 900 : 0); };
  for (int64_t limit = 900; limit < 30'000; limit += 173) {
    int trials = 0;
    const BatchSearch search{limit, 1000, {64, need(64)}, 1'000'000, [&](int64_t batch) {
                               ++trials;
                               return std::optional(need(batch));
                             }};
    const int64_t largest = search.largest_fitting();
    EXPECT_TRUE(largest == 0 || need(largest) <= limit) << limit;
    EXPECT_GT(need(largest + 1), limit);
    EXPECT_LE(trials, 12);
  }
}

TEST(BatchSearch, AnswersOnlyWithSizesThatTheNetCanHave) {
  BatchSearch search{5000, 0, {64, 640}, 1'000'000, [](int64_t) { return std::optional<int64_t>(); }};
  EXPECT_EQ(search.largest_fitting(), 64);
  search.bytes_at = [](int64_t batch) { return std::optional(10 * batch); };
  search.round_down = [](int64_t batch) { return batch < 16 ? batch : batch / 16 * 16; };
  EXPECT_EQ(search.largest_fitting(), 496);
}

}  // namespace
}  // namespace cortado
