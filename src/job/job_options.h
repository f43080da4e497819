#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cortado/shape.h"
#include "formats/caffe_fwd.h"
#include "ir/target.h"

namespace cortado {

class Ranks;

// How a job runs, as far as its files do not say. What is set here overrides them.
struct JobOptions {
  std::vector<int> gpus;               // none for the CPU
  std::shared_ptr<const Ranks> ranks;  // that train together; null for a process that is alone
  std::optional<Precision> precision;
  bool optimize = true;
  int64_t memory_budget = 0;  // in bytes; 0 for none
  std::optional<uint64_t> seed;
  std::map<std::string, Shape> shapes;  // see NetOptions

  // Of a solver's nets, these three reach only the train net.
  int64_t batch_size = 0;
  std::optional<int> level;
  std::vector<std::string> stages;

  bool feed_inputs = false;  // see NetOptions
  bool log = true;           // the set-up lines
};

// The devices that a --gpu flag asks for: "0", "0,1", "all", "auto" or "none". If it is empty, a solver that spells out
// `solver_mode: GPU` decides. Only "all" and "auto" look at the machine.
std::vector<int> choose_gpus(const std::string& flag, const caffe::SolverParameter* solver = nullptr);

// The precision comes from the options, else from NVCaffe's fields in the net, else from the kind of device. On a
// card without tf32, fp32 takes its place. All ranks call it together.
Target choose_target(const JobOptions& options, const caffe::NetParameter& net);

}  // namespace cortado
