#pragma once

#include <functional>
#include <string>

#include "ir/target.h"
#include "net/net.h"

namespace cortado {

class Backend;

struct GradientCheckOptions {
  Target target;            // its precision should be fp32
  int samples = 8;          // elements that are tried in each bottom and each weight blob
  double step = 1e-2;       // as a share of the tensor's typical size
  double tolerance = 1e-2;  // as a share of the gradient's typical size
};

// How one layer's gradient for one of its bottoms or weight blobs compares with finite differences.
struct GradientFinding {
  std::string layer, type;
  bool is_param = false;
  int index = 0;              // among the layer's bottoms, or its blobs
  std::string name;           // of the bottom
  bool has_gradient = false;  // labels, masks and statistics have none, and are not tried
  int agreed = 0, failed = 0;
  int inconclusive = 0;  // at a kink or a tie, or too small to tell from rounding
  // The element that is furthest off.
  int64_t element = 0;
  double computed = 0, estimated = 0, error = 0;
};

// Checks each layer of a net on its own, at the values that one forward pass gives its bottoms. Inputs are random in
// [0, 1), and so serve as labels too; weights come from their fillers, with noise on those that are constant.
void check_gradients(const caffe::NetParameter& definition, NetOptions net_options, Backend& backend,
                     const GradientCheckOptions& options, const std::function<void(const GradientFinding&)>& report);

}  // namespace cortado
