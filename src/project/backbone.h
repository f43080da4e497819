#pragma once

#include <string>
#include <vector>

#include "project/pretrained_model.h"
#include "proto/caffe.pb.h"

namespace cortado {

// A pretrained classifier without its input, its head, and whatever else the head does not read.
struct Backbone {
  caffe::NetParameter net;     // its name and layers
  std::string image;           // the blob that it reads
  caffe::LayerParameter head;  // the old one, which reads the features
  bool head_is_convolution = false;
  Weights weights;  // of the layers that stay
  bool has_batch_norm = false;
  float weight_size = 0;  // the median, over the layers, of their weights' root mean square
};

// The head is the last layer with a product of weights. Refuses a model that is no classifier of whole images, one that
// does not run at the size of model.input and at any batch size, and weights that do not fit.
Backbone cut_off_head(const PretrainedModel& model);

}  // namespace cortado
