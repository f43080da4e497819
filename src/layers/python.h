#pragma once

#include <memory>

#include "cortado/host_layer.h"
#include "formats/caffe_fwd.h"

// The layer type Python. This library does not link Python: the caffe package hands it the code that calls a layer.
namespace cortado {

using PythonLayerFactory = std::unique_ptr<HostLayer> (*)(const caffe::LayerParameter& definition);
void set_python_layer_factory(PythonLayerFactory factory);

// What that factory has made for a layer of a Net. Null for a layer of another type.
HostLayer* python_code_of(const Layer& layer);

}  // namespace cortado
