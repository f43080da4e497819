#include "solver/rate_policy.h"

#include <gtest/gtest.h>

#include "formats/prototxt/prototxt.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

TEST(RateSchedule, FollowsEachPolicy) {
  const struct {
    const char* why;
    std::string fields;
    std::vector<float> rates;
  } cases[] = {
      {"step", "lr_policy: 'step' gamma: 0.5 stepsize: 2", {1, 1, 0.5, 0.5}},
      {"multistep rises once an iteration",
       "lr_policy: 'multistep' gamma: 0.5 stepvalue: [1, 1]",
       {1, 0.5, 0.25, 0.25}},
      {"min_lr is a floor", "lr_policy: 'exp' gamma: 0.5 min_lr: 0.2", {1, 0.5, 0.25, 0.2}},
      {"poly aims at min_lr", "lr_policy: 'poly' power: 1 min_lr: 0.2", {1, 0.8, 0.6, 0.4}},
      {"cosine", "lr_policy: 'cosine'", {1, 0.853553, 0.5, 0.146447}},
      {"cosine starts after the warm-up", "lr_policy: 'cosine' warmup_iter: 2 min_lr: 0.2", {0.2, 0.5, 1, 0.6}},
      {"linear warm-up", "lr_policy: 'fixed' warmup_iter: 3 warmup_start_lr: 0.1", {0.1, 0.4, 0.7, 1}},
      {"quadratic warm-up", "lr_policy: 'fixed' rampup_interval: 2 rampup_lr: 0.2", {0.2, 0.4, 1, 1}},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    const caffe::SolverParameter solver = parse_solver("base_lr: 1 max_iter: 4 " + c.fields, "solver");
    check_rate_policy(solver);
    RateSchedule schedule(solver);
    for (int i = 0; i < 4; ++i) EXPECT_NEAR(schedule.advance(i), c.rates[i], 1e-6) << "at " << i;
  }
}

TEST(RateSchedule, PlateauDoesNotDependOnHowLateLossesArrive) {
  const caffe::SolverParameter solver =
      parse_solver("base_lr: 1 lr_policy: 'plateau' gamma: 0.5 plateau_winsize: [3, 2]", "solver");
  const std::vector<double> losses = {5, 4, 6, 3, 7, 7, 7, 7, 7, 7, 7, 7};
  const std::vector<float> expected = {1, 1, 1, 1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.25, 0.25};
  for (const int lag : {0, 2, 100}) {
    RateSchedule schedule(solver);
    std::vector<float> rates;
    for (int i = 0, seen = 0; i < static_cast<int>(losses.size()); ++i) {
      const int due = schedule.needs_all_losses(i) ? i : i - lag;
      for (; seen < due; ++seen) schedule.observe_loss(seen, losses[seen]);
      rates.push_back(schedule.advance(i));
    }
    EXPECT_EQ(rates, expected) << "with a lag of " << lag;
  }
}

}  // namespace
}  // namespace cortado
