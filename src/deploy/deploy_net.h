#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "deploy/net_input.h"
#include "net/net.h"

namespace cortado {

struct DeployOptions {
  std::optional<int> level;
  std::vector<std::string> stages;
  std::map<std::string, Shape> shapes;  // as in NetOptions, but only the tops that inference reads are needed
  int64_t batch_size = 0;
  int64_t most_samples = 0;        // if positive, a larger batch shrinks to this, where the layers allow it
  std::vector<std::string> blobs;  // to be computed besides the outputs

  bool preprocess = true;
  // For a model that has no trained weights either: a mean file that cannot be read is left out, with a warning.
  bool mean_is_optional = false;
  // For the first input. These replace what the file says.
  Extent resize;
  std::string mean_file;
  std::vector<float> mean_values;
  std::optional<float> scale;
  // Gives C x H x W for the first input, if neither the file nor its data tell.
  std::function<Shape()> sample_image;

  bool has_own_preprocessing() const {
    return resize.height > 0 || scale || !mean_file.empty() || !mean_values.empty();
  }
};

// A net for inference: its data layers are Input layers, and it has no rules, losses or labels. A GraphData layer
// stays.
struct DeployNet {
  std::shared_ptr<const caffe::NetParameter> definition;
  // The file's layers that tie blobs by name, each ruled out. A model may hold a blob under one of their names only.
  std::shared_ptr<const caffe::NetParameter> ties;
  std::set<std::string> trained_layers;  // the names of the TRAIN net's layers, which are those of a model
  std::vector<NetInput> inputs;
  std::vector<std::string> outputs;
  std::set<std::string> class_scores, regressions;  // those outputs that a training file shows to be such

  // Sets it up, with other shapes for the inputs that are named.
  std::unique_ptr<Net> make_net(const std::map<std::string, Shape>& shapes = {}) const;
  // Null if the layers refuse those shapes, or would need other weights than those of `usual`.
  std::unique_ptr<Net> try_shapes(const Net& usual, const std::map<std::string, Shape>& shapes) const;
};

// From a training file or a deploy file.
DeployNet derive_deploy_net(const caffe::NetParameter& written, const DeployOptions& options);

// A file that Caffe reads too. Its Input layers note the preprocessing, in fields that Caffe passes over there.
std::string to_deploy_prototxt(const DeployNet& net);

}  // namespace cortado
