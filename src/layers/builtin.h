#pragma once

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "cortado/host_layer.h"
#include "cortado/layer.h"
#include "data/source.h"
#include "proto/caffe.pb.h"

// What the built-in layers have beyond the public Layer interface.
namespace cortado {

using LayerParameter = caffe::LayerParameter;

// The Net checks it, with the shape that it is to fill.
Filler to_filler(const caffe::FillerParameter& filler);

// A layer that takes tensors from the host at every pass: its feeds.
class FedLayer : public Layer {
 public:
  virtual void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const = 0;
  virtual void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const = 0;
  void backward(Backward& /*b*/) const override {}

 private:
  void infer(Shapes& /*s*/) const final { fail_assertion(__FILE__, __LINE__, "the layer to have feeds"); }
  void forward(Forward& /*f*/) const final { fail_assertion(__FILE__, __LINE__, "the layer to have feeds"); }
};

// Its feeds are the tensors of a Source's Batch. Its constructor touches no file, so that --shape can stand in for it.
class DataLayer : public FedLayer {
 public:
  // Called once, before infer_from_feeds.
  virtual std::unique_ptr<Source> open(const SourceOptions& options) = 0;
};

// Its one feed is the top of a HostLayer that sees only its last bottom, which gets no gradient. So its shapes can
// depend on values, while its other bottoms stay on the device.
class HostAssistedLayer : public FedLayer {
 public:
  virtual HostLayer& assistant() = 0;
};

// A layer with state of its net's own, which each forward pass hands to the next. It starts as zeros.
class CarryingLayer : public Layer {
 public:
  // Called after infer.
  virtual std::vector<Shape> carry_shapes(const Shapes& s) const = 0;
  // Both get the carry as the pass found it. Forward returns the new one.
  virtual std::vector<Value> forward_from_carry(Forward& f, const std::vector<Value>& carry) const = 0;
  virtual void backward_from_carry(Backward& b, const std::vector<Value>& carry) const = 0;

 private:
  void forward(Forward& /*f*/) const final { fail_assertion(__FILE__, __LINE__, "the layer to have its carry"); }
  void backward(Backward& /*b*/) const final { fail_assertion(__FILE__, __LINE__, "the layer to have its carry"); }
};

// What a layer implements to take tensors to the host after each forward pass, as row-major floats. They are the
// bottoms of a SinkLayer, and the first top of any other layer, whose `shapes` then go on with those of its bottoms.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void consume(const std::vector<Shape>& shapes, const std::vector<std::vector<float>>& tensors) = 0;
  // Writes out whatever it has held back.
  virtual void flush() {}
  // Goes on after what an earlier run wrote in that many passes, each with bottoms of these shapes.
  virtual void resume(const std::vector<Shape>& /*shapes*/, int64_t /*passes*/) {}
};

// A layer that does nothing else.
class SinkLayer : public Layer, public Sink {
 public:
  void forward(Forward& /*f*/) const final {}
  LayerTraits traits() const final { return {.role = LayerTraits::Role::kSink}; }
};

// What a layer implements if it needs files to run, but none to be planned.
class FileUser {
 public:
  virtual ~FileUser() = default;
  // Called once, when the job starts.
  virtual void open_files() = 0;
};

using LayerFactory = std::function<std::unique_ptr<Layer>(const LayerParameter&)>;
// Returns true, so that it can initialise a static.
bool register_layer(const std::string& type, LayerFactory factory);
// For a type that may be known already.
void replace_layer(const std::string& type, LayerFactory factory);
// Refuses an unknown type, with the nearest spelling or the fork that it comes from.
std::unique_ptr<Layer> make_layer(const LayerParameter& layer);
std::vector<std::string> layer_types();

template <typename Class>
std::unique_ptr<Layer> construct_layer(const LayerParameter& layer) {
  if constexpr (std::is_constructible_v<Class, const LayerParameter&>) {
    return std::make_unique<Class>(layer);
  } else {
    return std::make_unique<Class>();
  }
}

}  // namespace cortado

// Registers a class under a type name. It is made from a LayerParameter, or from nothing if it has no options.
#define CORTADO_REGISTER_LAYER_AS(Type, Class) \
  [[maybe_unused]] const bool kRegistered##Type = ::cortado::register_layer(#Type, ::cortado::construct_layer<Class>)
#define CORTADO_REGISTER_LAYER(Class) CORTADO_REGISTER_LAYER_AS(Class, Class)
