#pragma once

#include "deploy/deploy_net.h"

namespace cortado {

// The shape and the preprocessing of one top of a data layer. Its data is opened only if nothing else gives the shape.
// The options' own preprocessing is for the input that `is_first`.
NetInput survey_input(const caffe::LayerParameter& layer, int top, bool is_first, const DeployOptions& options);

}  // namespace cortado
