#include "base/suggest.h"

#include <gtest/gtest.h>

namespace cortado {
namespace {

TEST(Suggest, FindsTheNearestSpelling) {
  const std::vector<std::string> names = {"ReLU", "PReLU", "ELU", "conv1", "conv2", "kernel_size", "Convolution", "x"};
  const struct {
    const char *why, *typed, *nearest;
  } cases[] = {
      {"case counts least", "Relu", "ReLU"},
      {"swapped neighbours", "cnov2", "conv2"},
      {"a wrong letter", "kernal_size", "kernel_size"},
      {"no underscore", "KernelSize", "kernel_size"},
      {"cut short", "kernel", "kernel_size"},
      {"nothing is close", "dropout", ""},
      {"one letter is like no other", "y", ""},
      {"empty", "", ""},
  };
  for (const auto& c : cases) EXPECT_EQ(nearest_spelling(c.typed, names), c.nearest) << c.why;
}

TEST(Suggest, ListsTheChoicesOnlyIfNoneIsClose) {
  EXPECT_EQ(did_you_mean_or_list("max", {"MAX", "AVE"}), "did you mean 'MAX'?");
  EXPECT_EQ(did_you_mean_or_list("median", {"MAX", "AVE"}), "the choices are MAX, AVE");
  EXPECT_EQ(did_you_mean("median", {"MAX", "AVE"}), "");
}

}  // namespace
}  // namespace cortado
