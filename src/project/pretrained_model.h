#pragma once

#include <string>

#include "deploy/deploy_net.h"
#include "formats/weights/model_file.h"
#include "project/photo_input.h"

namespace cortado {

// A classifier of images, from wherever it came.
struct PretrainedModel {
  DeployNet net;  // has one input of N x C x H x W
  Weights weights;
  std::string weights_file;  // for messages
  PhotoInput input;
  bool input_is_assumed = false;  // the model's files do not tell of its preprocessing
  bool net_is_generated = false;  // from the name of an architecture, which the weights may not quite fit
};

// `path` is an ONNX file, a folder of timm or transformers, or a Caffe model's prototxt, caffemodel or folder.
// `weights` may name the weights of a prototxt. The options' preprocessing goes over the model's own.
PretrainedModel read_pretrained_model(const std::string& path, const std::string& weights,
                                      const DeployOptions& options);

}  // namespace cortado
