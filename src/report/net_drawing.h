#pragma once

#include <string>

namespace cortado {

class Net;

// The net as Graphviz text: a node for each layer, and an edge with its shape for each use of a blob.
// `direction` is a value of Graphviz's rankdir.
std::string to_graphviz(const Net& net, const std::string& direction);

}  // namespace cortado
