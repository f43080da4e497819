#pragma once

#include "memory/plan.h"

namespace cortado {

// On a GPU, ops run side by side unless they touch the same memory. The backward pass frees more and more of the arena,
// so there a buffer's memory can rest for a few ops before it is used again, and a weight gradient can overlap with the
// layer before. This changes the offsets of a placed plan if that takes no larger arena, and nothing else.
void delay_reuse(Plan& plan);

}  // namespace cortado
