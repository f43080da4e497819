#pragma once

#include <string>
#include <vector>

#include "formats/caffe_fwd.h"

namespace cortado {

// Applies the FIELD=VALUE of each --set. A value is written as in the file, except that a string needs no quotes. It
// replaces all that the file gives for the field, and for its twin (solver/epochs.h). An empty one only removes the
// field. Several values for a repeated field add up, and of any other field the last counts.
void override_fields(caffe::SolverParameter& solver, const std::vector<std::string>& assignments);

}  // namespace cortado
