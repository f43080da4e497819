#pragma once

#include <string>
#include <vector>

#include "cortado/ops.h"
#include "runtime/engine.h"

// In fp16 the loss is multiplied by a scale that keeps gradients within range. It lives on the device: a step that
// overflows is skipped and halves it, and a long run of good steps doubles it.
namespace cortado {

struct LossScale {
  float scale = 0x1p13F;
  int64_t good_steps = 0;  // since it last changed
};

// A null Value unless the builder's precision is fp16.
Value trace_loss_scale(Builder& builder);
// Stores the next scale, given whether this step's gradients are finite and whether it counts at all. Returns 0 if they
// are not finite although the scale is at its floor, and else 1.
Value trace_next_loss_scale(Builder& builder, Value finite, Value counts);

std::vector<std::string> loss_scale_keys();
bool has_loss_scale(const Engine& engine);
LossScale read_loss_scale(Engine& engine);
void write_loss_scale(Engine& engine, const LossScale& value);

}  // namespace cortado
