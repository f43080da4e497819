// Pooling a window is pooling its rows, and then the column of their results. The first of equal values still wins.
#include <algorithm>
#include <map>

#include "rewrites/rewrites.h"

namespace cortado {
namespace {

using Kind = PoolOp::Kind;

// One pass takes time for each window that covers a pixel, and has only one thread for each window.
bool pays(const PoolingWindow& w) {
  const auto covering = [](int kernel, int stride, int windows) {
    return std::min((kernel - 1) / stride + 1, windows);
  };
  return w.kernel_h > 1 && w.kernel_w > 1 &&
         (covering(w.kernel_h, w.stride_h, w.out_h) * covering(w.kernel_w, w.stride_w, w.out_w) >= 16 ||
          int64_t{w.kernel_h} * w.kernel_w > 256);
}

class Separator {
 public:
  explicit Separator(Program& program) : program_(program), is_seen_(program.buffers.size()) {
    for (const Op& op : program.ops) {
      const auto* pool = op.as<PoolOp>();
      for (const View& view : op.inputs) {
        if (!view.is_index() && (pool == nullptr || pool->kind != Kind::kMaxGradient)) is_seen_[view.buffer] = true;
      }
    }
  }

  void run() {
    std::vector<Op> ops;
    for (Op& op : program_.ops) {
      if (can_separate(op)) ops.push_back(split_off_first(op));
      ops.push_back(std::move(op));
    }
    program_.ops = std::move(ops);
  }

 private:
  struct Taps {
    View in_row, in_column;
  };

  bool can_separate(const Op& op) const {
    const auto* pool = op.as<PoolOp>();
    if (pool == nullptr || pool->kind == Kind::kUnpool || !pays(pool->window)) return false;
    if (pool->kind == Kind::kMaxGradient) return taps_.contains(op.inputs[1].buffer);
    // Any other reader of the taps needs them as places in the whole window.
    return op.outputs.size() == 1 ||
           (program_.buffers[op.outputs[1].buffer].storage == Storage::kTemporary && !is_seen_[op.outputs[1].buffer]);
  }

  View add_image(const Shape& shape, DType dtype, const Op& user) {
    const BufferId id = program_.add_buffer({.dtype = dtype, .count = shape.count(), .layer = user.layer});
    return dense_view(id, shape, channels_last(4));
  }

  // Leaves the second pass in `op`.
  Op split_off_first(Op& op) {
    const auto [kind, w] = *op.as<PoolOp>();
    const bool is_forward = kind == Kind::kMax || kind == Kind::kAverage;
    const Shape shape = (is_forward ? op.inputs : op.outputs)[0].shape.with(3, w.out_w);
    Op first = op;
    Op &rows = is_forward ? first : op, &columns = is_forward ? op : first;
    rows.as<PoolOp>()->window = {1, w.kernel_w, 1, w.stride_w, 0, w.pad_w, static_cast<int>(shape[2]), w.out_w};
    columns.as<PoolOp>()->window = {w.kernel_h, 1, w.stride_h, 1, w.pad_h, 0, w.out_h, w.out_w};
    first.outputs[0] = op.inputs[0] = add_image(shape, program_.buffers[op.inputs[0].buffer].dtype, op);

    if (kind == Kind::kMaxGradient) {
      const Taps& taps = taps_.at(op.inputs[1].buffer);
      rows.inputs[1] = taps.in_row, columns.inputs[1] = taps.in_column;
    } else if (op.outputs.size() == 2) {
      const Taps& taps =
          taps_[op.outputs[1].buffer] = {add_image(shape, tap_type(rows.as<PoolOp>()->window), op),
                                         add_image(op.outputs[0].shape, tap_type(columns.as<PoolOp>()->window), op)};
      rows.outputs[1] = taps.in_row, columns.outputs[1] = taps.in_column;
    }
    return first;
  }

  Program& program_;
  std::vector<bool> is_seen_;      // by buffer: whether any op but max pooling's gradient reads it
  std::map<BufferId, Taps> taps_;  // by those that they replace
};

}  // namespace

void separate_windows(Program& program) { Separator(program).run(); }

}  // namespace cortado
