#pragma once

#include <string>

#include "formats/caffe_fwd.h"

namespace cortado {

// Each rewrites old forms in place, keeps the source maps true, and returns whether anything changed.

// V0 and V1 `layers` become `layer`, net-level inputs become an Input layer, and BatchNorm's statistics stop learning.
bool upgrade_net(caffe::NetParameter& net);

// `solver_type` becomes `type`, and nets written inside the solver are upgraded.
bool upgrade_solver(caffe::SolverParameter& solver);

// The modern name of a V1 enum value or a V0 type, or "" for one that BVLC Caffe lacks.
std::string modern_layer_type(int v1_type);
std::string modern_layer_type(const std::string& v0_type);

}  // namespace cortado
