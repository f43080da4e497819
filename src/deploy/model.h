#pragma once

#include <string>
#include <vector>

#include "deploy/deploy_net.h"
#include "formats/weights/model_file.h"

namespace cortado {

// A deploy net and its weights, on the host. Layer i has the blobs of weights.layers[i], and shares none.
struct Model {
  DeployNet net;
  Weights weights;
};

// Layers that the files lack get their fillers' values, always the same ones. Refuses weights that hold NaN.
Model load_model(DeployNet net, const std::vector<std::string>& weight_files);
// The same from one file that is already read.
Model load_model(DeployNet net, const Weights& weights, const std::string& file);

}  // namespace cortado
