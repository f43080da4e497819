#include "net/host_call.h"

#include <algorithm>
#include <set>

#include "ir/primitives.h"
#include "layers/helpers.h"
#include "net/hosted_layer.h"
#include "net/walk.h"

namespace cortado {
namespace {

using Role = HostCall::Role;

// What the layers after a cut need and give. It follows from the wiring alone, as in Caffe, so where a layer passes no
// gradient to a bottom that could have one, the tail gives zeros.
struct TailNeeds {
  std::set<int> blobs, params, carries;
  std::set<int> blob_gradients, param_gradients;
  bool reaches_host = false;  // a gradient arrives at the tops of the layer at the cut
};

TailNeeds find_tail_needs(const Walk& walk) {
  TailNeeds needs;
  const Net& net = walk.net;
  const auto crosses = [&](int blob) { return net.blobs()[blob].producer < walk.cut; };
  std::set<int> flowing;
  for (int index = walk.end - 1; index >= walk.cut; --index) {
    const NetLayer& layer = net.layers()[index];
    const bool is_reached =
        walk.has_backward() && std::ranges::any_of(layer.tops, [&](int top) {
          return !walk.options.detached.contains(top) &&
                 (flowing.contains(top) || walk.seed_weights[top] != 0 || walk.options.blob_gradients.contains(top));
        });
    if (index == walk.cut && runs_on_host(layer)) {
      needs.reaches_host = is_reached;
      break;
    }
    for (int i = 0; i < std::ssize(layer.bottoms); ++i) {
      if (crosses(layer.bottoms[i])) needs.blobs.insert(layer.bottoms[i]);
      if (is_reached && walk.gives_bottom_gradient(layer, i)) flowing.insert(layer.bottoms[i]);
    }
    if (layer.padding_from >= 0 && layer.padding_from < walk.cut) {
      needs.blobs.insert(net.layers()[layer.padding_from].tops[0]);
    }
    for (int i = 0; i < std::ssize(layer.params); ++i) {
      needs.params.insert(layer.params[i].param);
      if (is_reached && walk.gives_param_gradient(layer, i)) needs.param_gradients.insert(layer.params[i].param);
    }
    needs.carries.insert(layer.carries.begin(), layer.carries.end());
  }
  std::ranges::copy_if(flowing, std::inserter(needs.blob_gradients, needs.blob_gradients.end()), crosses);
  return needs;
}

HostCall::Operand plain_operand(Role role, int index, const Shape& shape) {
  return {role, index, shape, row_major(shape.rank()), DType::kF32};
}

// In the layout and storage type that the blob has, so that it seldom needs a copy.
HostCall::Operand blob_operand(const Walk& walk, Role role, int blob) {
  const Value value = walk.trace.blobs[blob];
  return {role, blob, value.shape(), walk.builder.view(value).order(default_order(value.shape().rank())),
          float_type(value)};
}

std::vector<Value> collect_inputs(Walk& walk, const TailNeeds& needs, HostCall& call) {
  const Net& net = walk.net;
  std::vector<Value> values;
  const auto add = [&](const HostCall::Operand& operand, Value value) {
    call.inputs.push_back(operand);
    values.push_back(walk.builder.dense(reshape(value, operand.shape), operand.order, operand.dtype));
  };
  const NetLayer& layer = net.layers()[walk.cut];
  std::vector<Value> for_host;
  for (int i = layer.hosted->first_bottom(); i < std::ssize(layer.bottoms); ++i) {
    for_host.push_back(walk.trace.blobs[layer.bottoms[i]]);
  }
  if (layer.trims_lists) for_host = trace_untrimmed(walk, walk.cut);
  for (int i = 0; i < std::ssize(for_host); ++i)
    add(plain_operand(Role::kHostBottom, i, for_host[i].shape()), for_host[i]);
  for (int i = 0; runs_on_host(layer) && i < std::ssize(layer.params); ++i) {
    add(plain_operand(Role::kHostParam, i, layer.params[i].shape), walk.read_param(layer.params[i].param));
  }
  for (const int blob : needs.blobs) add(blob_operand(walk, Role::kBlob, blob), walk.trace.blobs[blob]);
  for (const int param : needs.params) {
    // The ledger lists each piece of state under the layer that first asks for it.
    walk.set_origin(net.params()[param].layer, Stage::kForward);
    const Role role = net.changes_param(param) ? Role::kChangingParam : Role::kState;
    add(plain_operand(role, param, net.params()[param].shape), walk.read_param(param));
  }
  walk.set_origin(walk.cut, Stage::kForward);
  for (const int index : needs.carries) {
    const Carry& carry = net.carries()[index];
    add(plain_operand(Role::kState, index, carry.shape), walk.builder.state(carry.key, carry.shape, StateRole::kOther));
  }
  return values;
}

void list_outputs(const Walk& walk, const TailNeeds& needs, HostCall& call) {
  const Net& net = walk.net;
  const auto add = [&](Role role, int index, const Shape& shape) {
    call.outputs.push_back(plain_operand(role, index, shape));
  };
  add(Role::kLoss, 0, {});
  add(Role::kPassesChecks, 0, {});
  for (const int param : needs.params) {
    if (walk.options.side_effects && net.changes_param(param))
      add(Role::kChangedParam, param, net.params()[param].shape);
  }
  for (const int carry : needs.carries) {
    if (walk.options.side_effects) add(Role::kCarry, carry, net.carries()[carry].shape);
  }
  for (const int blob : needs.blob_gradients) call.outputs.push_back(blob_operand(walk, Role::kBlobGradient, blob));
  for (const int param : needs.param_gradients) add(Role::kParamGradient, param, net.params()[param].shape);
  if (!needs.reaches_host) return;

  const NetLayer& layer = net.layers()[walk.cut];
  const size_t of_tail = call.outputs.size();
  for (int i = 0; i < std::ssize(layer.bottoms); ++i) {
    if (!walk.gives_bottom_gradient(layer, i)) continue;
    add(Role::kHostBottomGradient, i, walk.trace.blobs[layer.bottoms[i]].shape());
  }
  for (int i = 0; i < std::ssize(layer.params); ++i) {
    if (walk.gives_param_gradient(layer, i)) add(Role::kHostParamGradient, i, layer.params[i].shape);
  }
  call.runs_backward = call.outputs.size() > of_tail;
}

void take_output(Walk& walk, const HostCall::Operand& operand, Value value) {
  const NetLayer& layer = walk.net.layers()[walk.cut];
  Trace& trace = walk.trace;
  const auto with_loss_scale = [&] {
    return walk.options.loss_scale ? value * reshape(walk.options.loss_scale, {}) : value;
  };
  const bool is_gradient = operand.role == Role::kBlobGradient || operand.role == Role::kParamGradient ||
                           operand.role == Role::kHostBottomGradient || operand.role == Role::kHostParamGradient;
  walk.set_origin(walk.cut, is_gradient ? Stage::kBackward : Stage::kForward);
  switch (operand.role) {
    case Role::kLoss:
      trace.loss = accumulate(trace.loss, value);
      // Making the loss an output keeps the call from being pruned, in a Program that reads nothing else of it.
      walk.builder.output(walk.output_name("call", 0), value);
      break;
    case Role::kPassesChecks:
      trace.passes_checks = trace.passes_checks ? trace.passes_checks * value : value;
      break;
    case Role::kChangedParam:
      walk.store_param(operand.index, value);
      break;
    case Role::kCarry:
      walk.builder.store(walk.net.carries()[operand.index].key, value, StateRole::kOther);
      break;
    case Role::kBlobGradient:
      walk.add_blob_gradient(operand.index, value);
      break;
    case Role::kParamGradient:
      walk.add_param_gradient(operand.index, value);
      break;
    case Role::kHostBottomGradient:
      walk.add_bottom_gradient(walk.cut, operand.index, with_loss_scale());
      break;
    case Role::kHostParamGradient: {
      const int param = layer.params[operand.index].param;
      walk.add_param_gradient(param, reshape(with_loss_scale(), walk.net.params()[param].shape));
      break;
    }
    default:
      fail_assertion(__FILE__, __LINE__, "the role of an output");
  }
}

// Makes the value's buffer the memory of one of the call's operands.
void bind_to_operand(Builder& builder, Value value, size_t operand) {
  Buffer& buffer = builder.buffer(builder.view(value).buffer);
  buffer.storage = Storage::kState;
  buffer.name = fmt::format("call/{}", operand);
  buffer.call_operand = static_cast<int>(operand);
}

// A null value stands for zeros.
void give_output(Builder& builder, const HostCall& call, size_t output, Value value) {
  const HostCall::Operand& operand = call.outputs[output];
  const MapOp copy{operand.shape, {Node{.fn = Fn::kLoad, .slot = 0}}, {{0}}};
  const Value source = value ? reshape(value, operand.shape) : builder.constant(0, operand.shape);
  bind_to_operand(builder, builder.emit(copy, "", {source}, {{operand.shape, operand.dtype, operand.order}})[0],
                  call.inputs.size() + output);
}

// A temporary that no op writes.
Value stand_in(Builder& builder, const Shape& shape) {
  const Value unknown = builder.input("unknown", {});
  builder.buffer(builder.view(unknown).buffer).storage = Storage::kTemporary;
  return broadcast(unknown, shape);
}

}  // namespace

void trace_call(Walk& walk) {
  const Net& net = walk.net;
  walk.set_origin(walk.cut, Stage::kForward);
  const TailNeeds needs = find_tail_needs(walk);
  const auto call = std::make_shared<HostCall>();
  call->layer = walk.cut;
  for (size_t blob = 0; blob < net.blobs().size(); ++blob) {
    const Value value = walk.trace.blobs[blob];
    call->blob_shapes.push_back(value ? value.shape() : net.blobs()[blob].shape);
  }
  const std::vector<Value> inputs = collect_inputs(walk, needs, *call);
  list_outputs(walk, needs, *call);

  std::vector<Builder::OutputSpec> specs;
  specs.reserve(call->outputs.size());
  for (const HostCall::Operand& output : call->outputs) specs.push_back({output.shape, output.dtype, output.order});
  const std::vector<Value> outputs = walk.builder.emit(CallOp{}, "", inputs, specs);
  for (size_t i = 0; i < outputs.size(); ++i) take_output(walk, call->outputs[i], outputs[i]);
  walk.trace.call = call;

  // Constant feeds are uploaded once, to the state that the first Programs declare.
  for (int index = walk.cut; index < walk.end; ++index) {
    const int feeder = net.layers()[index].feeder;
    if (feeder >= 0 && net.feeders()[feeder].kind == Feeder::Kind::kConstant) walk.read_feeds(net.layers()[index]);
  }
}

void enter_tail(Walk& walk, const HostCall& call) {
  Builder& builder = walk.builder;
  walk.set_origin(call.layer, Stage::kForward);
  for (size_t blob = 0; blob < call.blob_shapes.size(); ++blob) {
    if (walk.net.blobs()[blob].producer < call.layer)
      walk.trace.blobs[blob] = stand_in(builder, call.blob_shapes[blob]);
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const HostCall::Operand& input = call.inputs[i];
    if (input.role != Role::kBlob && input.role != Role::kChangingParam) continue;
    const StateRole role = input.role == Role::kBlob ? StateRole::kOther : StateRole::kWeights;
    const Value flat = builder.state(fmt::format("call/{}", i), {input.shape.count()}, role, input.dtype);
    bind_to_operand(builder, flat, i);
    const Value value = builder.wrap(dense_view(builder.view(flat).buffer, input.shape, input.order));
    (input.role == Role::kBlob ? walk.trace.blobs : walk.current_params)[input.index] = value;
  }
}

void return_param_gradients(Walk& walk, const HostCall& call, int layer) {
  const std::vector<NetLayer>& layers = walk.net.layers();
  const auto is_used_by = [&](int param, int index) {
    return std::ranges::any_of(layers[index].params, [&](const NetLayer::Use& use) { return use.param == param; });
  };
  // The gradients that only a further tail computes are complete as soon as the backward pass begins.
  const bool is_first = layer == walk.cut - 1;
  for (size_t i = 0; i < call.outputs.size() && (is_first || !layers[layer].params.empty()); ++i) {
    const int param = call.outputs[i].index;
    if (call.outputs[i].role != Role::kParamGradient || !(is_first || is_used_by(param, layer))) continue;
    bool is_whole = true;
    for (int earlier = std::max(walk.begin, walk.net.params()[param].layer); is_whole && earlier < layer; ++earlier) {
      is_whole = !is_used_by(param, earlier);
    }
    if (is_whole) give_output(walk.builder, call, i, walk.trace.param_gradients[param]);
  }
}

void leave_tail(Walk& walk, const HostCall& call) {
  Builder& builder = walk.builder;
  const Trace& trace = walk.trace;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const HostCall::Operand& output = call.outputs[i];
    walk.set_origin(call.layer, output.role == Role::kBlobGradient ? Stage::kBackward : Stage::kForward);
    if (output.role == Role::kLoss) {
      give_output(builder, call, i, trace.loss);
    } else if (output.role == Role::kPassesChecks) {
      give_output(builder, call, i, trace.passes_checks ? trace.passes_checks : builder.constant(1));
    } else if (output.role == Role::kChangedParam) {
      give_output(builder, call, i, walk.current_params[output.index]);
    } else if (output.role == Role::kCarry) {
      const std::string& key = walk.net.carries()[output.index].key;
      give_output(builder, call, i, builder.state(key, output.shape, StateRole::kOther));
    } else if (output.role == Role::kBlobGradient) {
      give_output(builder, call, i, trace.blob_gradients[output.index]);
    }
  }
}

void add_stand_ins(Walk& walk) {
  const Net& net = walk.net;
  Trace& trace = walk.trace;
  const bool is_tail = walk.specs.tail_of != nullptr;
  for (size_t blob = 0; blob < net.blobs().size(); ++blob) {
    const int producer = net.blobs()[blob].producer;
    const bool is_later = producer >= walk.cut && producer < walk.end, is_earlier = is_tail && producer < walk.begin;
    if (is_later) trace.blobs[blob] = stand_in(walk.builder, net.blobs()[blob].shape);
    if ((is_later || is_earlier) && walk.has_backward()) {
      trace.blob_gradients[blob] = stand_in(walk.builder, trace.blobs[blob].shape());
    }
  }
  if (!is_tail) return;
  // A tail has only a part of the loss, the checks and the parameters' gradients, so its recipe gets stand-ins.
  trace.loss = trace.passes_checks = stand_in(walk.builder, {});
  for (size_t param = 0; param < net.params().size(); ++param) {
    trace.params[param] = stand_in(walk.builder, net.params()[param].shape);
    trace.param_gradients[param] = {};
  }
}

}  // namespace cortado
