// Tensor cores and vector loads want each pixel to fill whole vectors of 16 bytes. Where a convolution's channels do
// not, its images get spare channels, and so do the Maps and poolings around it. The spare weights are zero. Spare
// channels may hold anything, except that they are zero in what a convolution or a pooling reads.
#include <algorithm>
#include <map>
#include <utility>

#include "cortado/error.h"
#include "ir/convolution_operands.h"
#include "rewrites/channel_padding.h"
#include "rewrites/formula.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

class Padder {
 public:
  Padder(Program& program, std::vector<int64_t> channels)
      : program_(program), channels_(std::move(channels)), needs_zeros_(channels_.size()) {
    for (const Op& op : program.ops) {
      if (op.as<ConvolutionOp>() == nullptr && op.as<PoolOp>() == nullptr) continue;
      for (const View& view : op.inputs) needs_zeros_[view.buffer] = true;
    }
  }

  void run() {
    for (Op& op : program_.ops) {
      if (op.as<ConvolutionOp>() != nullptr) {
        add_convolution(std::move(op));
      } else if (op.as<MapOp>() != nullptr) {
        ops_.push_back(restated(op));
      } else {
        pad_images(op);
        ops_.push_back(std::move(op));
      }
    }
    program_.ops = std::move(ops_);
    for (size_t id = 0; id < channels_.size(); ++id) {
      int64_t& count = program_.buffers[id].count;
      if (channels_[id] != 0) count = count / channels_[id] * padded(channels_[id]);
    }
  }

 private:
  int64_t padded(int64_t channels) const { return padded_channels(program_.target, channels); }
  int64_t channels_of(const View& view) const { return view.is_index() ? 0 : channels_[view.buffer]; }

  View moved(const View& view) const {
    const int64_t channels = channels_of(view);
    if (channels == 0) return view;
    std::optional<View> result =
        with_padded_rows(view, program_.buffers[view.buffer].count / channels, channels, padded(channels));
    if (!result) fail_assertion(__FILE__, __LINE__, "only buffers whose views can move to be padded");
    return *std::move(result);
  }

  // The view that a node now reads.
  View source_of(Node& node, const View& view) const {
    if (const auto found = padded_gradients_.find(view.buffer);
        found != padded_gradients_.end() && node.fn == Fn::kLoad) {
      return compose_views(view, found->second.first, found->second.second).value_or(view);
    }
    const View reach = moved(reach_of(node, view));
    if (node.fn != Fn::kGather) return reach;
    View source = {view.buffer, reach.offset, view.shape, view.strides};
    std::copy_n(reach.strides.begin(), view.shape.rank(), source.strides.begin());
    node.stride = static_cast<int32_t>(reach.strides[view.shape.rank()]);
    return source;
  }

  // A Map that writes padded buffers runs over the spare channels too. In those it reads an operand that has none at
  // its last channel.
  Op restated(const Op& old) const {
    const auto has_moved = [&](const View& view) {
      return channels_of(view) != 0 || padded_gradients_.contains(view.buffer);
    };
    const int64_t channels = channels_of(old.outputs[0]);
    if (channels == 0 && std::ranges::none_of(old.inputs, has_moved)) return old;
    Op op = old;
    MapOp& map = *op.as<MapOp>();
    op.inputs.clear();
    map.nodes.clear();
    if (channels != 0) map.domain = map.domain.with(1, padded(channels));

    Formula formula(op);
    std::vector<int> numbers;
    for (Node node : old.as<MapOp>()->nodes) {
      for (int* operand : {&node.a, &node.b, &node.c}) *operand = *operand < 0 ? -1 : numbers[*operand];
      if (node.slot < 0) {
        numbers.push_back(formula.add(node, nullptr));
        continue;
      }
      const View& before = old.inputs[node.slot];
      View view = source_of(node, before);
      view.shape = map.domain;
      const bool has_spares = channels == 0 || view.is_index() || view.strides[1] == 0 ||
                              (channels_of(before) == channels && view.strides[1] == 1);
      const int64_t stride = has_spares ? 0 : std::exchange(view.strides[1], 0);
      numbers.push_back(has_spares ? formula.add(node, &view)
                                   : formula.gather(view, formula.position(1), stride, channels));
    }

    for (size_t i = 0; i < op.outputs.size(); ++i) {
      int& node = map.results[i].node;
      node = numbers[node];
      if (channels == 0) continue;
      View& output = op.outputs[i] = moved(op.outputs[i]);
      output.shape = map.domain;
      output.strides[1] = 1;
      if (needs_zeros_[output.buffer]) node = formula.zero_from(1, channels, node);
    }
    return op;
  }

  View add_buffer_like(const View& model, const Shape& shape, const Op& user) {
    const Buffer& buffer = program_.buffers[model.buffer];
    const BufferId id = program_.add_buffer(
        {.dtype = buffer.dtype, .count = shape.count(), .layer = user.layer, .is_gradient = buffer.is_gradient});
    return dense_view(id, shape, channels_last(shape.rank()));
  }

  // Weights or a bias, with zeros up to `shape`. A copy that only converts a parameter is passed over.
  View padded_parameter(const View& parameter, const Shape& shape, const Op& user) {
    for (const auto& [known, result] : padded_parameters_) {
      if (known == parameter && result.shape == shape) return result;
    }
    const auto converts = [&](const Op& op) {
      return op.outputs[0] == parameter && op.as<MapOp>() != nullptr && op.as<MapOp>()->nodes.size() == 1 &&
             op.inputs.size() == 1 && !op.inputs[0].is_index() &&
             program_.buffers[op.inputs[0].buffer].role == StateRole::kWeights;
    };
    const auto converter = std::find_if(ops_.rbegin(), ops_.rend(), converts);
    View source = converter != ops_.rend() ? converter->inputs[0] : parameter;
    source.shape = shape;

    Op op = {MapOp{shape}, {}, {add_buffer_like(parameter, shape, user)}, kNoBuffer, user.layer, user.stage};
    Formula formula(op);
    const int axes = std::min(shape.rank(), 2);
    int index = formula.constant(0);
    int64_t extent = 1;
    for (int axis = 0; axis < axes; ++axis) {
      const int64_t stride = std::exchange(source.strides[axis], 0);
      const int position = formula.position(axis);
      index = formula.apply(Fn::kAdd, index, formula.apply(Fn::kMultiply, position, formula.constant(stride)));
      extent += (parameter.shape[axis] - 1) * stride;
    }
    int result = formula.gather(source, index, 1, extent);
    for (int axis = 0; axis < axes; ++axis) result = formula.zero_from(axis, parameter.shape[axis], result);
    op.as<MapOp>()->results = {{result}};
    ops_.push_back(std::move(op));
    return padded_parameters_.emplace_back(parameter, ops_.back().outputs[0]).second;
  }

  void pad_images(Op& op) const {
    for (std::vector<View>* views : {&op.inputs, &op.outputs}) {
      for (View& view : *views) {
        if (channels_of(view) == 0) continue;
        view = dense_view(view.buffer, view.shape.with(1, padded(view.shape[1])), channels_last(view.shape.rank()));
      }
    }
  }

  void add_convolution(Op op) {
    ConvolutionOp& convolution = *op.as<ConvolutionOp>();
    const View weights = convolution_operands(op).weights;
    pad_images(op);
    const int64_t x_channels = convolution_operands(op).x.shape[1], y_channels = convolution_operands(op).y.shape[1];
    int64_t& groups = convolution.geometry.groups;
    if (y_channels != weights.shape[0] && groups > 1) groups = y_channels;
    const Shape shape = weights.shape.with(0, y_channels).with(1, x_channels / groups);
    if (shape == weights.shape) return ops_.push_back(std::move(op));

    if (convolution.kind != ConvolutionOp::Kind::kWeightGradient) {
      op.inputs[1] = padded_parameter(weights, shape, op);
      if (op.inputs.size() > 2 && y_channels != weights.shape[0])
        op.inputs[2] = padded_parameter(op.inputs[2], {y_channels}, op);
      return ops_.push_back(std::move(op));
    }
    View part = op.outputs[0] = add_buffer_like(weights, shape, op);
    part.shape = weights.shape;
    for (int axis = 0; axis < 2; ++axis) part.strides[axis] *= part.shape[axis] > 1 ? 1 : 0;
    // The copy is pruned if all its readers can go to the source.
    ops_.push_back(op);
    ops_.push_back(copy_op(part, weights, op));
    if (program_.buffers[weights.buffer].count == weights.shape.count())
      padded_gradients_[weights.buffer] = {weights, part};
  }

  Program& program_;
  std::vector<int64_t> channels_;  // by buffer, before padding
  std::vector<bool> needs_zeros_;  // by buffer
  std::vector<Op> ops_;
  // Each pair is the same elements as they were, and among the zeros.
  std::vector<std::pair<View, View>> padded_parameters_;
  std::map<BufferId, std::pair<View, View>> padded_gradients_;
};

}  // namespace

void pad_channels(Program& program) {
  std::vector<int64_t> channels = choose_padded_buffers(program);
  if (std::ranges::all_of(channels, [](int64_t count) { return count == 0; })) return;
  Padder(program, std::move(channels)).run();
  prune(program);
}

}  // namespace cortado
