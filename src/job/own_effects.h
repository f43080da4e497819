#pragma once

#include <set>
#include <string>

#include "ir/program.h"

namespace cortado {

// A pass that the host's layers cut is traced once for each of its Programs, by one recipe. Each output and each store
// belongs to the outermost Program that can compute it.
//
// This drops the ops that depend on a stand-in, and the outputs and stores that are named in `taken`, which a caller
// has. It adds the Program's own to `taken`.
void keep_own_effects(Program& program, std::set<std::string>& taken);

}  // namespace cortado
