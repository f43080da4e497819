#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "formats/caffe_fwd.h"

// What the losses alone tell of a run's health.
namespace cortado {

class Net;

// The loss of a net that gives all classes the same probability.
struct Chance {
  double loss = 0;
  int classes = 0;
};
// Nothing if one of the net's losses has no such level.
std::optional<Chance> chance_of(const Net& net);

class RunningMean {
 public:
  void add(double sample) {
    sum_ += sample;
    ++count_;
  }
  int count() const { return count_; }
  double value() const { return count_ > 0 ? sum_ / count_ : 0; }

 private:
  double sum_ = 0;
  int count_ = 0;
};

// Compares the mean loss with chance, over spans that double in length.
class ChanceWatch {
 public:
  ChanceWatch(std::optional<Chance> chance, const caffe::SolverParameter& solver);

  std::optional<std::string> add_loss(int iteration, double loss);

 private:
  std::optional<Chance> chance_;
  int warm_up_, last_iteration_;
  int seen_ = 0;
  RunningMean span_, span_before_;
};

// Follows one test net's loss, and the train loss between its tests.
class OverfitWatch {
 public:
  void add_train_loss(double loss);
  std::optional<std::string> add_test_loss(int iteration, size_t test_net, double loss);

 private:
  struct Point {
    int iteration = 0;
    double test_loss = 0;
    std::optional<double> train_loss;
  };

  RunningMean train_;
  std::optional<Point> best_;
  double first_test_loss_ = 0;
  int tests_since_best_ = 0, tests_far_above_ = 0;
};

}  // namespace cortado
