#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "net/host_call.h"
#include "net/net.h"

// What the files that trace a Net have in common.
namespace cortado {

// What one layer's forward pass leaves for its backward pass.
struct Frame {
  const NetLayer* layer = nullptr;
  int index = 0;  // in the Net
  std::vector<Shape> top_shapes;
  std::vector<Value> params, carry;
  std::map<std::string, Value> saved;
  // A loss on mixed samples is traced in two parts, and each keeps the loss that it gave (net/mixing.h).
  std::vector<Frame> parts;
  Value first_top;
};

// One trace of a Net, or of the part of it that belongs to one Program.
struct Walk {
  const Net& net;
  Builder& builder;
  const FeedSpecs& specs;
  const TraceOptions& options;
  // The layers of this Program are [begin, cut). Those of [cut, end) are left to a CallOp.
  int begin = 0, cut = 0, end = 0;
  int first_origin = 0;  // the Builder's number for layer 0
  Trace trace;
  std::vector<Value> current_params;  // after the stores so far
  std::vector<bool> blob_wants_gradient, param_wants_gradient;
  std::vector<float> seed_weights;  // by blob

  bool has_backward() const { return options.gradients != TraceOptions::Gradients::kNone; }
  void set_origin(int layer, Stage stage) { builder.set_origin(first_origin + layer, stage); }

  // Differs between the Programs of one pass.
  std::string output_name(const char* kind, size_t number) const;

  Value random_key(int layer);
  Value read_param(int param);  // as it is now
  void store_param(int param, Value value);
  // Of state that the forward pass changes: what the pass starts from.
  Value read_changing_state(const std::string& key, const Shape& shape, StateRole role);
  std::vector<Value> read_feeds(const NetLayer& layer);

  void find_wanted_gradients();
  bool gives_bottom_gradient(const NetLayer& layer, int bottom) const;
  bool gives_param_gradient(const NetLayer& layer, int blob) const;
  void add_bottom_gradient(int layer, int bottom, Value gradient);
  void add_blob_gradient(int blob, Value gradient);
  void add_param_gradient(int param, Value gradient);
};

// In net/layer_passes.cpp: the layer's own mathematics.
void trace_forward(Walk& walk, Frame& frame, const std::vector<Shape>& carry_shapes);
// The tops of a layer with trims_lists, before the host has them.
std::vector<Value> trace_untrimmed(Walk& walk, int layer);
void trace_backward(Walk& walk, Frame& frame);

// In net/host_call.cpp: the two sides of a cut.

// Adds the CallOp of layer `walk.cut`, and takes in the loss, the state and the gradients that it gives.
void trace_call(Walk& walk);
// In a tail: takes the call's inputs, before any layer is traced.
void enter_tail(Walk& walk, const HostCall& call);
// In a tail: gives the gradients of parameters that no layer before `layer` adds to, so that they can be freed.
void return_param_gradients(Walk& walk, const HostCall& call, int layer);
// In a tail: gives the call's other outputs.
void leave_tail(Walk& walk, const HostCall& call);
// Puts stand-ins into the Trace for the values of other Programs.
void add_stand_ins(Walk& walk);

}  // namespace cortado
