#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cortado/error.h"
#include "cortado/ops.h"
#include "cortado/shape.h"
#include "cortado/traits.h"

namespace cortado {

// How a blob's first values are drawn, as in Caffe's FillerParameter.
struct Filler {
  enum class Norm { kFanIn, kFanOut, kAverage };
  std::string type = "constant";
  float value = 0, min = 0, max = 1, mean = 0, std = 1;
  int sparse = -1;
  Norm variance_norm = Norm::kFanIn;
  // For xavier and msra; 0 takes them from the blob's shape.
  int64_t fan_in = 0, fan_out = 0;
};

// A UserError thrown from any method of a Layer gets the layer's name and place added.

// What Layer::infer is given, and what it declares.
class Shapes {
 public:
  virtual ~Shapes() = default;
  virtual int num_bottoms() const = 0;
  virtual int num_tops() const = 0;
  virtual const Shape& bottom(int i) const = 0;
  // Refuses other numbers of bottoms and tops. A most of -1 is no limit.
  virtual void expect_bottoms(int least, int most) const = 0;
  virtual void expect_tops(int least, int most) const = 0;

  virtual void set_top(int i, Shape shape) = 0;
  // The layer's blobs, in the order in which a caffemodel holds them.
  virtual void add_param(Shape shape, const Filler& filler = {}) = 0;
  // A blob that is saved like a parameter, but that only Forward::store_param changes.
  virtual void add_statistic(Shape shape, const Filler& filler = {}) = 0;
};

// What both `forward` and `backward` are given.
class Pass {
 public:
  virtual ~Pass() = default;
  // Whether the layer runs in the TRAIN phase.
  virtual bool training() const = 0;
  virtual int num_bottoms() const = 0;
  virtual int num_tops() const = 0;
  virtual Value bottom(int i) const = 0;
  virtual const Shape& top_shape(int i) const = 0;
  // As it was when the layer's forward pass began.
  virtual Value param(int i) const = 0;
  virtual Value constant(float number, const Shape& shape = {}) const = 0;
  // New at every forward pass, and the same in the backward pass after it. Each `draw` is an independent tensor.
  virtual Value uniform(const Shape& shape, int draw = 0) const = 0;  // in [0, 1)
  virtual Value gaussian(const Shape& shape, int draw = 0) const = 0;
};

class Forward : public Pass {
 public:
  // A value with the top's count is reshaped to the top's shape.
  virtual void set_top(int i, Value value) = 0;
  // Keeps a value for Backward::saved. Making the same calls again there has the same effect.
  virtual void save(const std::string& name, Value value) = 0;
  virtual void store_param(int i, Value value) = 0;
  // Stops the run unless `holds` is non-zero everywhere. In the message, "{}" stands for an element of `offender` at a
  // place where it is not.
  virtual void require(Value holds, Value offender, const std::string& message) = 0;
  // The same for what is probably a mistake: the run goes on, and the log has the message once.
  virtual void warn_unless(Value holds, Value offender, const std::string& message) = 0;
};

class Backward : public Pass {
 public:
  virtual Value top(int i) const = 0;
  virtual Value saved(const std::string& name) const = 0;
  // Whether a loss depends on the top. If none does, top_grad gives zeros.
  virtual bool has_top_grad(int i) const = 0;
  virtual Value top_grad(int i) const = 0;
  // Whether anything needs that gradient. A layer need not ask, since the others cost nothing when it runs.
  virtual bool wants_bottom_grad(int /*i*/) const { return true; }
  virtual bool wants_param_grad(int /*i*/) const { return true; }
  // Gradients are reshaped to fit, repeats are summed, and those that nobody needs are pruned.
  virtual void add_bottom_grad(int i, Value gradient) = 0;
  virtual void add_param_grad(int i, Value gradient) = 0;
};

// Shapes and mathematics. A layer knows nothing of devices, layouts or memory, and each method is called again for
// every new input shape.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void infer(Shapes& s) const = 0;
  virtual void forward(Forward& f) const = 0;
  // By default it differentiates the calls that `forward` makes, which it calls once more for that. It throws a
  // UserError if a gradient is needed through a call that has no derivative, such as `custom`. Override it to give
  // another gradient or to keep less in memory. An empty one passes no gradient.
  virtual void backward(Backward& b) const;
  // What the layer says about itself. It may be asked before `infer`.
  virtual LayerTraits traits() const;
  // The short way to give a layer the role of a loss.
  virtual bool is_loss() const { return false; }
};

}  // namespace cortado
