#pragma once

#include <optional>
#include <vector>

#include "cortado/ops.h"

namespace cortado {

// Tensor cores want many channels, and an image has three. Folding moves a block of neighbouring pixels into the
// channels, pads those to a whole vector, and rearranges the weights to match. The result is the same, from a
// convolution with stride 1 and a smaller kernel. With a block the size of the stride, this is space-to-depth.
class InputFolding {
 public:
  // Nothing where folding would not pay.
  static std::optional<InputFolding> choose(Builder& builder, const Shape& x, const Shape& weights, const Shape& y,
                                            const ConvolutionGeometry& geometry);
  // Only at a stride, where no pixel lies in two blocks.
  static std::optional<InputFolding> for_data_gradient(Builder& builder, const Shape& x, const Shape& weights,
                                                       const Shape& y, const ConvolutionGeometry& geometry);

  Value fold_input(Value x) const;
  Value fold_weights(Value weights) const;
  Value unfold_weights(Value folded) const;
  // The gradient of an input of `shape`, from that of the folded one.
  Value unfold_input(Value folded, const Shape& shape) const;

  Shape input_shape(int64_t batch) const;
  Shape weights_shape() const;
  ConvolutionGeometry geometry() const;

 private:
  // Along one axis, folded pixel i holds the pixels i * stride - pad + (0 ... block - 1). The block is either the
  // stride or the whole kernel.
  struct Axis {
    int64_t kernel, stride, pad, block, outputs;
    int64_t taps() const { return (kernel + block - 1) / block; }
    int64_t size() const { return outputs + taps() - 1; }
  };
  // One axis of a folded tensor, whose `size` pixels start `step` apart in the source, from `-pad` on.
  struct Sampling {
    int64_t size, step, pad;
  };

  Value fold(Value source, const std::vector<Sampling>& samplings) const;

  Shape weights_;
  std::vector<Axis> axes_;
  int64_t folded_channels_ = 0;
};

}  // namespace cortado
