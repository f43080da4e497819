#pragma once

#include <vector>

#include "net/net.h"

namespace cortado {

// Gives each layer that works on a graph its GraphData layer, and decides which batches of graphs may have idle nodes.
// The layers are wired, and not yet set up.
void connect_graphs(std::vector<NetLayer>& layers, const std::vector<Blob>& blobs, const NetOptions& options,
                    const caffe::NetParameter& definition);

// For a test net whose named classes had no training files to take their numbers from. The layers are set up.
void warn_of_unknown_class_numbers(const std::vector<NetLayer>& layers, const std::vector<Blob>& blobs);

// The Feeder whose tensors a layer gets, or -1.
inline int feeder_read_by(const NetLayer& layer, const std::vector<NetLayer>& layers) {
  return layer.graph_from < 0 ? layer.feeder : layers[layer.graph_from].feeder;
}

}  // namespace cortado
