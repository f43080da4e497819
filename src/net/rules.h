#pragma once

#include <string>
#include <vector>

namespace caffe {
class LayerParameter;
class NetParameter;
class NetState;
}  // namespace caffe

namespace cortado {

// Whether the layer's include and exclude rules leave it in a net of that phase, level and stages.
bool is_included(const caffe::LayerParameter& layer, const caffe::NetState& state);

// A misspelt stage gives another net than was meant, and Caffe says nothing.
void warn_of_unused_stages(const caffe::NetParameter& net, const std::vector<std::string>& stages);

}  // namespace cortado
