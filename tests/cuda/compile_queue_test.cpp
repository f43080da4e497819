#include "backends/cuda/compile_queue.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <stdexcept>

namespace cortado::cuda {
namespace {

TEST(CompileQueue, CompilesEachTextOnceWithAnyNumberOfWorkers) {
  for (const size_t workers : {0, 1, 5}) {
    std::atomic<int> compiled = 0;
    CompileQueue queue([&](const std::string& text) { return ++compiled, text + "!"; }, workers);
    for (int i = 0; i < 100; ++i) queue.request(std::to_string(i / 2));
    for (int i = 49; i >= 10; --i) EXPECT_EQ(queue.take(std::to_string(i)), std::to_string(i) + "!");
    EXPECT_EQ(queue.take("unasked"), "unasked!");
    queue.finish();
    EXPECT_EQ(compiled, 51);
  }
}

TEST(CompileQueue, ItsOwnerCompilesInPlaceOfWaiting) {
  std::latch has_started(1), has_helped(1);
  const auto compile = [&](const std::string& text) {
    if (text == "slow") has_started.count_down(), has_helped.wait();
    if (text == "next") has_helped.count_down();
    return text;
  };
  CompileQueue queue(compile, 1);
  queue.request("slow");
  has_started.wait();
  queue.request("next");
  EXPECT_EQ(queue.take("slow"), "slow");
}

TEST(CompileQueue, AnErrorGoesToWhoeverTakesItsText) {
  CompileQueue queue([](const std::string& text) { return text == "bad" ? throw std::runtime_error(text) : text; }, 2);
  for (const char* text : {"bad", "good"}) queue.request(text);
  EXPECT_EQ(queue.take("good"), "good");
  EXPECT_THROW(queue.take("bad"), std::runtime_error);
}

TEST(CompileQueue, CancellingDropsWhatHasNotStarted) {
  std::string compiled;
  CompileQueue queue([&](const std::string& text) { return compiled += text; }, 0);
  for (const char* text : {"a", "b", "c"}) queue.request(text);
  queue.take("b");
  queue.cancel();
  queue.request("c");
  queue.finish();
  EXPECT_EQ(compiled, "bc");
}

}  // namespace
}  // namespace cortado::cuda
