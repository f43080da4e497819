// The defaults of cortado/layer.h.

#include "cortado/layer.h"

namespace cortado {

void Layer::backward(Backward& /*b*/) const {}

LayerTraits Layer::traits() const {
  return {.role = is_loss() ? LayerTraits::Role::kLoss : LayerTraits::Role::kCompute};
}

}  // namespace cortado
