#pragma once

#include <cstdint>
#include <optional>

#include "ir/program.h"

// How much scratch memory a convolution gets on the CPU.
namespace cortado {

// Winograd's method turns 6 x 6 tiles of the input into 36 matrix products. Its scratch holds three arrays of 36
// matrices: the weights, and a batch of tiles of x and of y.
struct WinogradPlan {
  static constexpr int kSide = 6, kPoints = kSide * kSide;
  int64_t batch = 0;                                    // tiles
  int64_t weights_pitch = 0, x_pitch = 0, y_pitch = 0;  // floats from one matrix to the next

  int64_t bytes() const { return int64_t{4} * kPoints * (weights_pitch + x_pitch + y_pitch); }
};
// Nothing where the method does not apply or would not pay. It keeps within the op's workspace, if that is set.
std::optional<WinogradPlan> plan_winograd(const Program& program, const Op& op);

// Whether a direct kernel takes the op where Winograd's method does not. Otherwise oneDNN does.
bool runs_directly(const Program& program, const Op& op);

int64_t cpu_convolution_bytes(const Program& program, const Op& op);
// With whichever method needs less. Unlike the usual size, this never falls as the batch grows.
int64_t least_cpu_convolution_bytes(const Program& program, const Op& op);

}  // namespace cortado
