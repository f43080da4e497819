#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/caffe_fwd.h"

namespace cortado {

class Engine;
class Net;

// Finds dead ReLUs with no pass of its own. A dead unit gives no gradient to the bias before it, so over some
// iterations that bias's history does just what weight decay alone would make it do.
class DeadUnitWatch {
 public:
  // All three outlive this.
  DeadUnitWatch(const caffe::SolverParameter& solver, const Net& net, Engine& engine);

  void begin();
  // `rates` are those of the iterations since begin().
  std::optional<std::string> end(int iteration, std::span<const float> rates) const;

 private:
  struct Reading {
    std::vector<float> weights, history;
  };
  // The first `units` rows of the parameter that feeds a ReLU.
  struct Probe {
    int relu = 0, param = 0;
    int64_t units = 0, row_length = 1;
    int64_t samples = 0;  // that a unit sees in one iteration
    Reading before;
  };

  Reading read(const Probe& probe) const;
  int64_t count_dead(const Probe& probe, std::span<const float> rates) const;

  const caffe::SolverParameter& solver_;
  const Net& net_;
  Engine& engine_;
  std::vector<Probe> probes_;
};

}  // namespace cortado
