#pragma once

#include <string>
#include <vector>

#include "proto/caffe.pb.h"

// Deploy nets of published architectures. Each takes "data", one normalised RGB image, and its last layer is the
// InnerProduct that gives "logits". A layer has the name of its PyTorch module, or of the bare parameter that it holds.
namespace cortado::zoo {

// The library whose parameter names the layers follow.
enum class Naming { kTimm, kTransformers };

struct Request {
  std::string architecture;  // timm's name, such as "resnet18"
  int classes = 1000;
  int image_size = 0;  // 0 for the architecture's own
  // The last block's chance of being dropped, to which the others' rise evenly from 0.
  float drop_path = 0;
  Naming naming = Naming::kTimm;  // transformers' names are known for ViT only
};

struct VitSizes {
  int image_size = 224, patch = 16, width = 768, depth = 12, heads = 12, mlp_width = 3072;
  float eps = 1e-6F;
  bool qkv_bias = true;
};

std::vector<std::string> architectures();
// Both throw a UserError for a request that they cannot meet.
caffe::NetParameter make_net(const Request& request);
// The request's architecture only names the net.
caffe::NetParameter make_vit(const VitSizes& sizes, const Request& request);

}  // namespace cortado::zoo
