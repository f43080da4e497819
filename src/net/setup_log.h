#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "net/net.h"

namespace cortado {

// A net as Caffe would have set it up, with a Split after each top that has several uses. The Splits do nothing here.
// They show in the log, in the names of outputs, and in "Memory required for data".
class SetupLog {
 public:
  // The net must be wired. Its shapes are read layer by layer.
  explicit SetupLog(const Net& net);

  void begin_layer(int layer);
  void end_layer(int layer);
  // Returns the net's outputs.
  std::vector<NetOutput> finish() const;

  int64_t memory_required_for_data() const { return bytes_; }

 private:
  bool is_split(int blob) const { return reads_[blob] + (weight_is_a_use_[blob] ? 1 : 0) > 1; }
  std::string split_name(int blob) const;
  std::string split_top(int blob, int use) const;
  void add_split(int blob);
  void add_top(const Shape& shape, float loss_weight);

  const Net& net_;
  bool logs_;
  // By blob.
  std::vector<int> reads_, uses_named_;
  std::vector<bool> weight_is_a_use_;
  int64_t bytes_ = 0;
};

}  // namespace cortado
