#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "net/layer_shapes.h"
#include "net/net.h"
#include "proto/caffe.pb.h"

namespace cortado {

// Makes the Parameters of a Net under construction: one for each blob of a layer, less those that are tied by the names
// of their param blocks. A test net borrows the train net's, by layer name or else by those names.
class ParameterTable {
 public:
  // The layers are wired.
  ParameterTable(std::vector<Parameter>& params, std::vector<NetLayer>& layers, const NetOptions& options);

  // For each layer in order, with the blobs that it declared.
  void add(int index, const std::vector<LayerShapes::Param>& declared);
  // After the last layer.
  void note_absent_users(const caffe::NetParameter& definition);

 private:
  // Which multipliers some user of a Parameter has spelt out.
  struct Stated {
    bool lr_mult = false, decay_mult = false;
  };

  const NetLayer* lender_of(const NetLayer& layer) const;
  void adopt_multipliers(int index, const caffe::ParamSpec& spec);

  std::vector<Parameter>& params_;
  std::vector<NetLayer>& layers_;
  const NetOptions& options_;
  std::unordered_map<std::string, int> by_name_, by_key_;  // in params_
  std::unordered_map<std::string, int> lent_by_name_;      // in the train net's params()
  std::vector<Stated> stated_;
};

}  // namespace cortado
