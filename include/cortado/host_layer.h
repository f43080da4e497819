#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cortado/layer.h"

// Layers that are ordinary host code. A plug-in includes this and cortado/plugin.h, derives a class from HostLayer, and
// names it in CORTADO_PLUGIN_LAYER.
namespace cortado {

// A tensor and its gradient in the host's memory, as row-major float32. A new one is a scalar that holds 0.
class HostBlob {
 public:
  using Memory = std::shared_ptr<std::vector<float>>;

  HostBlob() = default;
  explicit HostBlob(const Shape& shape) { reshape(shape); }
  HostBlob(HostBlob&&) = default;
  HostBlob& operator=(HostBlob&&) = default;

  const Shape& shape() const { return shape_; }
  // The values stay where they are, unless the new shape has more of them than the blob has ever held. Then they start
  // again as zeros, in other memory.
  void reshape(const Shape& shape);

  std::span<float> data() { return {data_memory()->data(), static_cast<size_t>(shape_.count())}; }
  std::span<float> diff() { return {diff_memory()->data(), static_cast<size_t>(shape_.count())}; }
  // For a view that may outlive the blob or its shape, such as a NumPy array.
  const Memory& data_memory() { return allocated(data_); }
  const Memory& diff_memory() { return allocated(diff_); }

 private:
  const Memory& allocated(Memory& memory) const;

  Shape shape_;
  int64_t capacity_ = 1;
  Memory data_, diff_;  // null until they are asked for
};

// What a HostLayer works on. It is the same object at every call, so a top keeps its values between passes.
struct HostPass {
  std::vector<HostBlob> bottoms, tops;  // a top is a blob of its own even where the layer is in place
  std::vector<HostBlob> params;         // copies, of which only set_up changes the data
  std::vector<bool> propagate_down;     // in backward: which bottoms need a gradient
  bool training = false;
  int rank = 0, ranks = 1;
  // A layer that draws its random numbers from this alone repeats with the job's seed, and after a resume. It is new in
  // every pass and on every rank, but the same on all ranks in set_up.
  uint64_t seed = 0;
};

// A layer that runs on the host, wherever the rest of the net runs. It may keep state, and the shapes of its tops may
// change at every pass. The device waits for it, and the layers after it are compiled for each new set of shapes.
//
// A net calls set_up and reshape as it is built, with bottoms that are zeros. Each pass then calls reshape and forward
// once, even if nothing reads the tops, and backward if a gradient has to pass. All calls come from the thread that
// runs the net. An exception stops the pass before it changes any weights.
class HostLayer : public Layer {
 public:
  // May add to `params`. Their data are the first values of blobs that are trained, shared and saved like any others.
  virtual void set_up(HostPass& /*pass*/) {}
  // Gives the tops their shapes. Forward may change them again, as when they depend on values.
  virtual void reshape(HostPass& pass) = 0;
  virtual void forward(HostPass& pass) = 0;
  // Reads the diffs of the tops, where that of a loss is its weight. Writes those of the bottoms and the params, which
  // start as zeros. Unless it is overridden, it throws a UserError.
  virtual void backward(HostPass& pass);
  // False for a bottom that never gets a gradient, such as a label.
  virtual bool passes_gradient(int /*bottom*/) const { return true; }

 private:
  void infer(Shapes& s) const final;
  void forward(Forward& f) const final;
  void backward(Backward& /*b*/) const final {}
};

}  // namespace cortado
