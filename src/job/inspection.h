#pragma once

#include <cstdint>
#include <vector>

#include "job/net_runner.h"

// A pass that changes nothing and measures every tensor. It serves debug_info and the search for a divergence.
namespace cortado {

struct TensorSummary {
  int64_t count = 0;  // 0 for a gradient that is not computed
  float absolute_sum = 0, square_sum = 0;
  float non_finite = 0;  // how many elements are

  bool is_bad() const { return non_finite > 0; }
};

// Like Net::blobs() and Net::params().
struct Inspection {
  std::vector<TensorSummary> blobs, blob_gradients, params, param_gradients;
};

// Gives the factor by which a solver scales its loss, or a null Value.
using LossScaleTracer = Value (*)(Builder&);

PassRecipe inspecting_pass(bool backward, LossScaleTracer trace_loss_scale = nullptr);
// `kind` was added with that recipe. Waits.
Inspection inspect(NetRunner& runner, int kind, const Feed& feed);

// The lines of Caffe's debug_info.
void log_debug_info(const Net& net, const Inspection& inspection);

}  // namespace cortado
