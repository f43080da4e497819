#pragma once

namespace caffe {
class LayerParameter;
class NetState;
}  // namespace caffe

namespace cortado {

// Whether the layer's include and exclude rules leave it in a net of that phase, level and stages.
bool is_included(const caffe::LayerParameter& layer, const caffe::NetState& state);

}  // namespace cortado
