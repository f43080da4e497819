#include "ir/program.h"

#include "cortado/error.h"
#include "ir/attention_ops.h"

namespace cortado {
namespace {

struct OpNamer {
  std::string operator()(const MapOp& map) const { return map.reduced_axes != 0 ? "map+reduce" : "map"; }
  std::string operator()(const ConvolutionOp& convolution) const {
    constexpr const char* kNames[] = {"convolution", "convolution_data_gradient", "convolution_weight_gradient"};
    return kNames[static_cast<int>(convolution.kind)];
  }
  std::string operator()(const MatmulOp& /*op*/) const { return "matmul"; }
  std::string operator()(const PoolOp& pool) const {
    constexpr const char* kNames[] = {"max_pool", "average_pool", "max_pool_gradient", "average_pool_gradient",
                                      "unpool"};
    return kNames[static_cast<int>(pool.kind)];
  }
  std::string operator()(const LrnOp& lrn) const { return lrn.gradient ? "lrn_gradient" : "lrn"; }
  std::string operator()(const RegionPoolOp& pool) const {
    constexpr const char* kNames[] = {"region_max", "region_mean", "region_sample"};
    return fmt::format("{}{}", kNames[static_cast<int>(pool.kind)], pool.gradient ? "_gradient" : "");
  }
  std::string operator()(const ScatterAddRowsOp& /*op*/) const { return "scatter_add_rows"; }
  std::string operator()(const ScatterPlanesOp& /*op*/) const { return "scatter_planes"; }
  std::string operator()(const SegmentOp& segment) const {
    constexpr const char* kNames[] = {
        "edge_mix",     "edge_mix_gradient",     "edge_mixed_look_up", "edge_transform", "edge_transform_gradient",
        "edge_look_up", "edge_look_up_gradient", "sum_nodes",          "max_nodes"};
    return kNames[static_cast<int>(segment.kind)];
  }
  std::string operator()(const RecurrenceOp& recurrence) const {
    return fmt::format("{}{}", recurrence.cell == RecurrenceOp::Cell::kLstm ? "lstm" : "rnn",
                       recurrence.gradient ? "_gradient" : "");
  }
  std::string operator()(const AttentionOp& attention) const {
    return attention.gradient ? "attention_gradient" : "attention";
  }
  std::string operator()(const SelectionOp& selection) const {
    constexpr const char* kNames[] = {"top_k", "mark_best", "suppress", "match_boxes", "nearest_boxes"};
    return kNames[static_cast<int>(selection.kind)];
  }
  std::string operator()(const ConcatOp& /*op*/) const { return "concat"; }
  std::string operator()(const CustomOp& custom) const { return custom.kernel.name; }
  std::string operator()(const CallOp& /*op*/) const { return "call"; }
};

std::string describe(const Program& program, const std::vector<View>& views) {
  std::string text;
  for (const View& view : views) {
    if (!text.empty()) text += ", ";
    if (view.is_index()) {
      text += "index";
      continue;
    }
    const Buffer& buffer = program.buffers[view.buffer];
    text += buffer.storage == Storage::kTemporary ? fmt::format("%{}", view.buffer) : "@" + buffer.name;
    if (view.offset != 0) text += fmt::format("+{}", view.offset);
    text += fmt::format(":{}[{}]", name_of(buffer.dtype), view.footprint());
  }
  return text;
}

void verify_bounds(const Program& program, const View& view) {
  if (view.is_index() || view.shape.count() == 0) return;
  int64_t last = view.offset;
  for (int axis = 0; axis < view.shape.rank(); ++axis) last += view.strides[axis] * (view.shape[axis] - 1);
  CORTADO_ASSERT(view.offset >= 0 && last < program.buffers[view.buffer].count);
}

}  // namespace

const char* name_of(Fn fn) {
  constexpr const char* kNames[] = {
      "constant",  "load",       "gather", "random",    "negate",        "abs",    "sign", "floor",   "trunc",
      "sqrt",      "rsqrt",      "exp",    "log",       "log1p",         "cos",    "tanh", "sigmoid", "normal_cdf",
      "is_finite", "relu",       "add",    "subtract",  "multiply",      "divide", "pow",  "minimum", "maximum",
      "less",      "less_equal", "equal",  "not_equal", "relu_gradient", "select"};
  static_assert(std::size(kNames) == static_cast<size_t>(Fn::kSelect) + 1);
  return kNames[static_cast<int>(fn)];
}

const std::string& Program::layer_name(int layer) const {
  static const std::string kSolver = "solver";
  return layer < 0 ? kSolver : layers[layer];
}

std::string op_name(const Op& op) { return std::visit(OpNamer{}, op.kind); }

std::string to_string(const Program& program) {
  std::string text;
  for (size_t at = 0; at < program.ops.size(); ++at) {
    const Op& op = program.ops[at];
    text += fmt::format("{:4} {} {}{}: {} = {}({})", at, "FBU"[static_cast<int>(op.stage)],
                        program.layer_name(op.layer), op.recomputed ? " (again)" : "", describe(program, op.outputs),
                        op_name(op), describe(program, op.inputs));
    if (const auto* map = op.as<MapOp>()) {
      text += fmt::format(" over {}:", map->domain.to_string());
      for (const Node& node : map->nodes) {
        if (node.fn > Fn::kLoad) text += fmt::format(" {}", name_of(node.fn));
      }
    }
    text += op.fused == Fused::kNo ? "\n" : ", fused with the next\n";
  }
  return text;
}

void verify(const Program& program) {
  std::vector<bool> written(program.buffers.size());
  for (const Op& op : program.ops) {
    for (const View& view : op.inputs) {
      verify_bounds(program, view);
      if (view.is_index() || view.shape.count() == 0) continue;
      const Storage storage = program.buffers[view.buffer].storage;
      CORTADO_ASSERT(written[view.buffer] || storage == Storage::kState || storage == Storage::kInput);
    }
    for (const View& view : op.outputs) {
      verify_bounds(program, view);
      written[view.buffer] = true;
    }
  }
}

OpCost cost_of(const Program& program, const Op& op) {
  OpCost cost;
  for (const View& view : op.inputs) cost.bytes += program.bytes_of(view);
  for (const View& view : op.outputs) cost.bytes += program.bytes_of(view);
  if (const auto* convolution = op.as<ConvolutionOp>()) {
    using Kind = ConvolutionOp::Kind;
    const Shape& weights = (convolution->kind == Kind::kWeightGradient ? op.outputs[0] : op.inputs[1]).shape;
    const Shape& y = convolution->kind == Kind::kForward
                         ? op.outputs[0].shape
                         : op.inputs[convolution->kind == Kind::kDataGradient ? 0 : 1].shape;
    cost.flops = 2 * y.count() * weights.count(1, weights.rank());
  } else if (op.as<MatmulOp>() != nullptr) {
    cost.flops = 2 * op.outputs[0].shape.count() * op.inputs[0].shape[-1];
  } else if (op.as<AttentionOp>() != nullptr) {
    cost.flops = AttentionSizes(op).flops();
  } else if (op.as<RecurrenceOp>() != nullptr) {
    cost.flops = 2 * op.inputs[2].shape.count() * op.inputs[1].shape.count();
  }
  return cost;
}

}  // namespace cortado
