#pragma once

#include "cortado/error.h"

namespace cortado {

// The pass has stopped in its CallOp: in a host layer, or in the layers after one. It has not come to anything that
// depends on its loss, so a training step has changed no weights, and no rank has begun to sum gradients.
class CallError : public UserError {
 public:
  explicit CallError(const UserError& error) : UserError(error) {}
};

}  // namespace cortado
