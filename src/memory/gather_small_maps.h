#pragma once

#include "ir/program.h"

namespace cortado {

// Brings together the small Maps that read only state, such as the weights' conversions, and those that write only
// state, such as their updates. A GPU runs such neighbours in one launch. No op moves where that would raise the peak.
void gather_small_maps(Program& program);

}  // namespace cortado
