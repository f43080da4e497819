#pragma once

#include <vector>

#include "cortado/host_layer.h"
#include "net/net.h"

// Who sees the idle rows of a list (layers/row_lists.h). A list keeps them if all its readers skip them, and loses them
// only on its way to the user. Otherwise a data layer adds none, and the host takes them off right after any other
// layer, which cuts the pass as a HostLayer does.
namespace cortado {

// Decides that for each list. The layers are wired, and not yet set up.
void connect_lists(std::vector<NetLayer>& layers, std::vector<Blob>& blobs);

// Gives the lists of a layer that has just been set up the rows that Caffe shows then.
void finish_lists(const NetLayer& layer, std::vector<Blob>& blobs, const NetOptions& options);

// The host's work for a layer with NetLayer::trims_lists. Its bottoms are that layer's tops.
std::unique_ptr<HostLayer> make_list_trimmer(const NetLayer& layer);

}  // namespace cortado
