#pragma once

#include "formats/caffe_fwd.h"

namespace cortado {

class Net;

// Warns of settings that Caffe runs with, and that are hardly ever meant, such as a "step" policy with no gamma.
void warn_of_doubtful_settings(const caffe::SolverParameter& solver, const Net& train_net, int first_iteration);

}  // namespace cortado
