#include "memory/cost_model.h"

#include <algorithm>
#include <bit>

#include "memory/lifetimes.h"
#include "memory/workspace.h"

namespace cortado {
namespace {

BufferId origin_of(const Program& program, BufferId id) {
  return program.buffers[id].repeat_of == kNoBuffer ? id : program.buffers[id].repeat_of;
}

// By buffer, whether it holds parameters, their gradients or what the solver makes of those.
std::vector<bool> find_parameter_values(const Program& program) {
  std::vector<bool> found(program.buffers.size());
  for (size_t id = 0; id < found.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    found[id] = buffer.is_gradient || (buffer.storage == Storage::kState && buffer.role != StateRole::kOther);
  }
  const auto is_found = [&](const View& view) { return !view.is_index() && found[view.buffer]; };
  for (auto op = program.ops.rbegin(); op != program.ops.rend(); ++op) {
    const MapOp* map = op->as<MapOp>();
    const bool is_pointwise = map != nullptr && map->reduced_axes == 0;
    if (!is_pointwise || !std::ranges::all_of(op->outputs, is_found)) continue;
    for (const View& view : op->inputs) {
      if (!view.is_index()) found[view.buffer] = true;
    }
  }
  return found;
}

// By buffer. A wrong guess here makes no plan wrong; it only lets the choices vary with the batch.
std::vector<bool> find_activations(const Program& program) {
  std::vector<bool> is_activation = find_parameter_values(program);
  is_activation.flip();
  for (const Op& op : program.ops) {
    if (op.workspace != kNoBuffer) is_activation[op.workspace] = false;
    bool reads_activation = false, reads_other = false;
    for (const View& view : op.inputs) {
      if (!view.is_index()) (is_activation[view.buffer] ? reads_activation : reads_other) = true;
    }
    const MapOp* map = op.as<MapOp>();
    const ConvolutionOp* convolution = op.as<ConvolutionOp>();
    const bool is_weight_gradient = convolution != nullptr && convolution->kind == ConvolutionOp::Kind::kWeightGradient;
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const View& output = op.outputs[i];
      const bool sums_over_batch =
          map != nullptr && map->results[i].reduction != Reduction::kNone && (map->reduced_axes & 1) != 0;
      if (is_weight_gradient || sums_over_batch || (reads_other && !reads_activation))
        is_activation[output.buffer] = false;
    }
  }
  return is_activation;
}

}  // namespace

CostModel CostModel::free_of_batch_size(const Program& program, int64_t reference_bytes) {
  CostModel model;
  model.is_activation_ = find_activations(program);
  model.largest_bytes_ = 1;
  const std::vector<Placement> lifetimes = find_lifetimes(program);
  for (size_t id = 0; id < lifetimes.size(); ++id) {
    if (model.is_activation_[id] && lifetimes[id].bytes > 0)
      model.largest_bytes_ = std::max(model.largest_bytes_, program.buffers[id].bytes());
  }

  const auto at_reference = [&](int64_t bytes) {
    return std::max<int64_t>(bytes * kLargestActivation / reference_bytes, 1);
  };
  for (size_t id = 0; id < lifetimes.size(); ++id) {
    const int64_t bytes = program.buffers[id].bytes();
    model.sizes_.push_back(model.is_activation_[id] ? std::max<int64_t>(model.scaled(bytes), 1) : at_reference(bytes));
  }
  // Workspaces grow with small batches and then stop, so the model has a size that they reach early.
  for (const Op& op : program.ops) {
    if (op.workspace == kNoBuffer) continue;
    const auto rounded =
        static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(program.buffers[op.workspace].count)));
    const int64_t bytes = program.target.gpu ? std::min(kUsualConvolutionBytes, 4 * reference_bytes) : rounded;
    model.sizes_[op.workspace] = op.as<ConvolutionOp>() != nullptr ? at_reference(bytes) : 1;
  }
  return model;
}

bool CostModel::is_activation(const Program& program, BufferId id) const {
  return is_activation_[origin_of(program, id)];
}

// Both numbers grow in proportion to the batch, so their quotient is the same to the last bit.
int64_t CostModel::scaled(int64_t amount) const {
  const double share = static_cast<double>(amount) / static_cast<double>(largest_bytes_);
  constexpr int64_t kLargestUnits = kLargestActivation / kAlignment;
  return static_cast<int64_t>(share * kLargestUnits) * kAlignment;
}

int64_t CostModel::bytes(const Program& program, BufferId id) const {
  return is_actual() ? aligned(program.buffers[id].bytes()) : sizes_[origin_of(program, id)];
}

std::vector<Placement> CostModel::lifetimes(const Program& program) const {
  std::vector<Placement> lifetimes = find_lifetimes(program);
  for (BufferId id = 0; !is_actual() && id < static_cast<BufferId>(lifetimes.size()); ++id) {
    if (lifetimes[id].bytes > 0) lifetimes[id].bytes = bytes(program, id);
  }
  return lifetimes;
}

int64_t CostModel::bytes_moved(const Program& program, const Op& op) const {
  if (is_actual()) return cost_of(program, op).bytes;
  int64_t bytes = 0;
  for (const std::vector<View>* views : {&op.inputs, &op.outputs}) {
    for (const View& view : *views) {
      if (!view.is_index() && is_activation(program, view.buffer)) bytes += scaled(program.bytes_of(view));
    }
  }
  return bytes;
}

double CostModel::seconds(const Program& program, const Op& op) const {
  constexpr double kLaunchSeconds = 3e-6, kBytesPerSecond = 3.5e12;
  const double flops_per_second = is_narrow(program.target.activation_type()) ? 4e14 : 2e14;
  OpCost cost = cost_of(program, op);
  double launch = kLaunchSeconds;
  if (!is_actual()) {
    cost = {bytes_moved(program, op), scaled(cost.flops)};
    // A launch has about this cost, relative to moving an activation, at a batch that fills a card.
    launch = static_cast<double>(kLargestActivation) / 32 / kBytesPerSecond;
  }
  return launch + static_cast<double>(cost.bytes) / kBytesPerSecond +
         static_cast<double>(cost.flops) / flops_per_second;
}

}  // namespace cortado
