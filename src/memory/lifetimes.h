#pragma once

#include <vector>

#include "memory/plan.h"

namespace cortado {

// By buffer, a Placement without its offset: when it lives, and which dying input it is written over.
std::vector<Placement> find_lifetimes(const Program& program);

// By buffer: whether another is written over it, so that its life cannot be made longer.
std::vector<bool> overwritten_buffers(const std::vector<Placement>& lifetimes);

// On a GPU, ops run side by side unless they touch the same memory. Keeping small buffers reserved for some ops
// before and after their use costs little, and takes small ops off the path of the large ones.
void leave_room_for_overlap(const Program& program, std::vector<Placement>& lifetimes);

// By op.
std::vector<int64_t> live_bytes(const std::vector<Placement>& lifetimes, size_t op_count);
// The most that is alive at once, by the plan's lifetimes. No arena can be smaller.
int64_t peak_bytes(const Plan& plan);

}  // namespace cortado
