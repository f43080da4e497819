#include "backends/cuda/tuner.h"

#include <gtest/gtest.h>

#include "support/scratch_folder.h"

// The ways here run nothing and have fixed times, so these tests need no GPU.
namespace cortado::cuda {
namespace {

// A letter for each member: g is good, l a last resort, h takes half the card, and - does not apply.
Family family_with(const std::string& name, const std::string& members) {
  const auto build = [=](int index) -> std::optional<Launch> {
    if (members[index] == '-') return std::nullopt;
    return Launch{.kernel = name + std::to_string(index),
                  .is_last_resort = members[index] == 'l',
                  .leaves_room = members[index] == 'h'};
  };
  return {name, [=] { return static_cast<int>(members.size()); }, build};
}

std::string by_rule(const std::string& first, const std::string& second, const std::string& stored = "") {
  Tuner tuner("card", "", {});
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

TEST(Tuner, ARulePassesOverAFamilyThatIsOnlyForTiming) {
  Family timed = family_with("timed", "g");
  timed.is_by_rule = false;
  EXPECT_EQ(Tuner("card", "", {}).choose("problem", {timed, family_with("other", "l")}, false)->kernel, "other0");
}

TEST(Tuner, AShortWayOnHalfTheCardWinsIfItIsAlmostAsFast) {
  const auto chosen = [](float on_whole, float on_half) {
    const testing::ScratchFolder folder;
    Tuner tuner("card", folder.path("choices"),
                [=](const Launch& launch, float /*to_beat*/) { return launch.leaves_room ? on_half : on_whole; });
    return tuner.choose("problem", {family_with("whole", "g"), family_with("half", "h")}, true)->kernel;
  };
  EXPECT_EQ(chosen(0.01F, 0.0105F), "half0");
  EXPECT_EQ(chosen(0.01F, 0.012F), "whole0");
  EXPECT_EQ(chosen(1, 1.05F), "whole0");
}

// A ready way that takes 100 us, and three that must be compiled.
class TwoRounds : public ::testing::Test {
 protected:
  Tuner make_tuner() {
    return {"card", folder_.path("choices"), [this](const Launch& launch, float /*to_beat*/) {
              log_ += "time " + launch.kernel + ", ";
              return launch.kernel == "ready0" ? 0.1F : times_.at(launch.kernel.back() - '0');
            }};
  }
  std::vector<Family> families(const std::string& ready = "g") {
    Family compiled = family_with("compiled", "ggg");
    compiled.most_tried = 3;
    compiled.expected_milliseconds = [this](int index) { return expected_.at(index); };
    compiled.request = [this](int index) { log_ += "request " + std::to_string(index) + ", "; };
    return {compiled, family_with("ready", ready)};
  }
  std::string choose(bool surveys, const std::string& ready = "g", const ResultCheck& check = {}) {
    log_.clear();
    Tuner tuner = make_tuner();
    const auto make_check = [&] { return check; };
    // Equal layers survey the same problem.
    for (int layer = 0; surveys && layer < 2; ++layer) tuner.survey("problem", families(ready), make_check);
    const std::string kernel = tuner.choose("problem", families(ready), true, make_check)->kernel;
    return log_ + "take " + kernel;
  }

  testing::ScratchFolder folder_;
  std::vector<float> expected_ = {0.05F, 0.09F, 0.099F}, times_ = {0.07F, 0.06F, 0.01F};
  std::string log_;
};

TEST_F(TwoRounds, OnlyWhatIsExpectedToWinIsCompiledAndTimed) {
  EXPECT_EQ(choose(true), "time ready0, request 0, request 1, time compiled0, time compiled1, take compiled1");
}

TEST_F(TwoRounds, TheChoiceIsTheSameWithoutASurvey) {
  EXPECT_EQ(choose(false), "time ready0, time compiled0, time compiled1, take compiled1");
}

TEST_F(TwoRounds, ALaterRunCompilesOnlyTheWinner) {
  choose(true);
  EXPECT_EQ(choose(true), "request 1, request 1, take compiled1");
}

TEST_F(TwoRounds, NothingIsCompiledIfNothingHasAChance) {
  expected_ = {0.2F, 0.3F, 0.4F};
  EXPECT_EQ(choose(true), "time ready0, take ready0");
  EXPECT_EQ(choose(true), "take ready0");
}

TEST_F(TwoRounds, TheFirstWinnerStaysAgainstSlowAndWrongWays) {
  times_[0] = 0.2F;
  const auto check = [](const Launch& launch) { return launch.kernel == "compiled1" ? "it is wrong" : ""; };
  EXPECT_TRUE(choose(true, "g", check).ends_with("time compiled1, take ready0"));
}

TEST_F(TwoRounds, AllHaveAChanceWhereNothingIsReady) { EXPECT_TRUE(choose(true, "-").ends_with("take compiled2")); }

TEST_F(TwoRounds, AnotherProcessThatDecidesBetweenTheRoundsWins) {
  Tuner tuner = make_tuner();
  tuner.survey("problem", families());
  folder_.write("choices", "problem compiled 0\n");
  EXPECT_EQ(tuner.choose("problem", families(), true)->kernel, "compiled0");
}

}  // namespace
}  // namespace cortado::cuda
