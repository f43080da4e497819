#include "backends/cuda/tuner.h"

#include <gtest/gtest.h>

// A choice by rule runs nothing, so it needs no GPU.
namespace cortado::cuda {
namespace {

// A letter for each member: g is good, l a last resort, and - does not apply.
Family family_with(const std::string& name, const std::string& members) {
  const auto build = [=](int index) -> std::optional<Launch> {
    if (members[index] == '-') return std::nullopt;
    return Launch{.kernel = name + std::to_string(index), .is_last_resort = members[index] == 'l'};
  };
  return {name, [=] { return static_cast<int>(members.size()); }, build};
}

std::string by_rule(const std::string& first, const std::string& second, const std::string& stored = "") {
  Tuner tuner("a test's card", nullptr);
  tuner.adopt(tuner.choices() + stored);
  const std::optional<Launch> launch =
      tuner.choose("problem", {family_with("first", first), family_with("second", second)}, /*timed=*/false);
  return launch ? launch->kernel : "nothing";
}

TEST(Tuner, ARuleTakesTheFirstWayThatApplies) {
  EXPECT_EQ(by_rule("-gg", "g"), "first1");
  EXPECT_EQ(by_rule("--", "g"), "second0");
  EXPECT_EQ(by_rule("-", "-"), "nothing");
}

TEST(Tuner, ARuleTakesALastResortOnlyIfNothingElseApplies) {
  EXPECT_EQ(by_rule("llg", "g"), "first2");
  EXPECT_EQ(by_rule("l-", "-g"), "second1");
  EXPECT_EQ(by_rule("-ll", "l-"), "first1");
}

TEST(Tuner, AStoredChoiceHoldsThoughItIsALastResort) { EXPECT_EQ(by_rule("lg", "g", "problem first 0\n"), "first0"); }

}  // namespace
}  // namespace cortado::cuda
