#pragma once

#include "cortado/layer.h"

namespace cortado {

// What the Net's backward passes have beyond the public interface, for a gradient that does not follow from a top's.
class ScaledPass {
 public:
  virtual ~ScaledPass() = default;
  // The scalar by which fp16 multiplies all gradients. Null if there is none.
  virtual Value loss_scale() const = 0;
};

inline Value with_loss_scale(const Backward& pass, Value gradient) {
  const auto* scaled_pass = dynamic_cast<const ScaledPass*>(&pass);
  const Value scale = scaled_pass != nullptr ? scaled_pass->loss_scale() : Value();
  return scale ? gradient * reshape(scale, {}) : gradient;
}

}  // namespace cortado
