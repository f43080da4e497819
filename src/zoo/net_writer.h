#pragma once

#include <string>
#include <vector>

#include "zoo/zoo.h"

namespace cortado::zoo {

// A net under construction. Each method adds a layer, and returns its top, which has the layer's name unless the layer
// works in place. Options are the text of a prototxt.
class NetWriter {
 public:
  // Throws a UserError for a request that no net can meet. `smallest` is the least size of image that this one takes.
  NetWriter(const Request& request, int usual_image_size, int smallest);

  int image_size() const { return image_size_; }
  std::string input() const { return "data"; }

  std::string layer(const std::string& name, const std::string& type, const std::vector<std::string>& bottoms,
                    const std::string& options = "");
  std::string in_place(const std::string& name, const std::string& type, const std::string& x,
                       const std::string& options = "");

  struct Filter {
    int outputs = 0, kernel = 1, stride = 1, pad = 0, groups = 1;
    bool has_bias = true;
  };
  std::string convolution(const std::string& name, const std::string& x, const Filter& filter,
                          const std::string& filler);
  std::string global_average(const std::string& name, const std::string& x);
  // Adds a branch of the block `index` of `count` to what went past it.
  std::string residual(const std::string& name, const std::string& skipped, const std::string& branch, int index,
                       int count);
  // Adds the head.
  caffe::NetParameter finish(const std::string& name, const std::string& features) &&;

 private:
  void add(const std::string& name, const std::string& type, const std::vector<std::string>& bottoms,
           const std::string& top, const std::string& options);

  Request request_;
  int image_size_;
  caffe::NetParameter net_;
};

// How transformers and ConvNeXts start.
constexpr const char* kSmallNormal = "{ type: 'gaussian' std: 0.02 }";

}  // namespace cortado::zoo
