#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cortado/layer.h"
#include "data/source.h"
#include "proto/caffe.pb.h"

// What the built-in layers have beyond the public Layer interface.
namespace cortado {

using LayerParameter = caffe::LayerParameter;

// Throws a UserError for an unknown type or impossible numbers.
Filler to_filler(const caffe::FillerParameter& filler);

// A layer whose tops come from outside. Its constructor touches no file, so that --shape can stand in for it.
class DataLayer : public Layer {
 public:
  // Called once, before infer_from_feeds.
  virtual std::unique_ptr<Source> open(const SourceOptions& options) = 0;
  // The feeds are the tensors of the source's Batch.
  virtual void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const = 0;
  virtual void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const = 0;

 private:
  void infer(Shapes& /*s*/) const final { fail_assertion(__FILE__, __LINE__, "a data layer to have feeds"); }
  void forward(Forward& /*f*/) const final { fail_assertion(__FILE__, __LINE__, "a data layer to have feeds"); }
};

// A layer whose bottoms go to the host after each forward pass, as row-major floats.
class SinkLayer : public Layer {
 public:
  virtual void consume(const std::vector<Shape>& shapes, const std::vector<std::vector<float>>& bottoms) = 0;
  void forward(Forward& /*f*/) const final {}
};

using LayerFactory = std::function<std::unique_ptr<Layer>(const LayerParameter&)>;
// Returns true, so that it can initialise a static.
bool register_layer(const std::string& type, LayerFactory factory);
// Refuses an unknown type, with the nearest spelling or the fork that it comes from.
std::unique_ptr<Layer> make_layer(const LayerParameter& layer);
std::vector<std::string> layer_types();

}  // namespace cortado

// Registers a class that is made from a LayerParameter, under a type name.
#define CORTADO_REGISTER_LAYER_AS(Type, Class)                                                 \
  [[maybe_unused]] const bool kRegistered##Type = ::cortado::register_layer(                   \
      #Type, [](const ::cortado::LayerParameter& layer) -> std::unique_ptr<::cortado::Layer> { \
        return std::make_unique<Class>(layer);                                                 \
      })
#define CORTADO_REGISTER_LAYER(Class) CORTADO_REGISTER_LAYER_AS(Class, Class)
