#pragma once

#include <string>
#include <vector>

#include "base/dtype.h"
#include "ir/view.h"
#include "net/net.h"

// A layer that works on the host cuts a pass in two, since the shapes after it are unknown until it has run:
//
//   the Program:  forward of the head,  CallOp,  backward of the head,  update
//   the CallOp:   the layer's forward,  the tail's Program,  the layer's backward
//
// The tail is forward and backward of the layers after the cut, and is cut in turn at the next such layer. Everything
// that crosses a cut has a shape that the head knows.
namespace cortado {

// What the operands of a CallOp mean.
struct HostCall {
  enum class Role {
    // Inputs for the host, by their place in HostPass.
    kHostBottom,
    kHostParam,
    // Inputs for the tail, by their index in the Net.
    kBlob,
    kChangingParam,
    // State that the tail reads by its key. As an input, it is not overwritten before the call.
    kState,
    // Outputs of the tail, by their index in the Net.
    kLoss,
    kPassesChecks,
    kBlobGradient,
    kParamGradient,
    kChangedParam,
    kCarry,
    // Outputs of the host, by their place in HostPass.
    kHostBottomGradient,
    kHostParamGradient,
  };
  // A dense tensor. Those for and of the host are row-major float32.
  struct Operand {
    Role role = Role::kState;
    int index = 0;
    Shape shape;
    AxisOrder order;
    DType dtype = DType::kF32;
  };

  int layer = 0;
  std::vector<Operand> inputs, outputs;
  std::vector<Shape> blob_shapes;  // like Net::blobs(); those after the cut are the ones of set-up
  bool runs_backward = false;      // on the host
};

// The output in which a tail gives the host the gradient of a top, if there is one.
inline std::string top_gradient_output(const Feeder& feeder, size_t top) { return feeder.names[top] + "/gradient"; }

}  // namespace cortado
