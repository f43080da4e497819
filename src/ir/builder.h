#pragma once

#include <deque>
#include <map>
#include <string>
#include <unordered_map>

#include "base/host_tensor.h"
#include "cortado/ops.h"
#include "ir/program.h"

namespace cortado {

class Tape;

// Collects the calls of cortado/ops.h into a Program. It picks each value's layout and storage type as it goes:
// convolutions and pooling are channels-last and narrow, and a pointwise result follows its largest operand.
class Builder {
 public:
  Builder(std::string program_name, const Target& target);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Target& target() const { return program_.target; }

  // The layer and stage that the following ops belong to. The solver's own ops have layer -1.
  int add_layer(std::string name);
  void set_origin(int layer, Stage stage);

  // Asking again for a name gives the same value.
  Value input(const std::string& name, const TensorSpec& spec);
  // The host gets it as row-major float32.
  void output(const std::string& name, Value value);

  // Row-major state, float32 unless it only ever comes from the host. It starts as zeros. After a store(), this
  // gives the stored value.
  Value state(const std::string& key, const Shape& shape, StateRole role, DType dtype = DType::kF32);
  // Values that were read from the state earlier keep their meaning.
  void store(const std::string& key, Value value, StateRole role);

  Value constant(float number, const Shape& shape = {});
  // Functions of `key` (an f32 input [2] of integers below 2^24, new for each forward pass), `salt` and the row-major
  // index, so they are the same on every backend and layout, and when recomputed.
  Value uniform(Value key, uint32_t salt, const Shape& shape);  // in [0, 1)
  Value gaussian(Value key, uint32_t salt, const Shape& shape);

  // `value` in the shape, layout and storage type of `model`, as a gradient should be. Fusion removes the copy.
  Value conform(Value value, Value model);
  // Labels for the memory report.
  void name_value(Value value, const std::string& blob);
  void mark_gradient(Value value);

  Program finish() &&;

  // The rest is for those who define ops.

  const View& view(Value value) const { return views_[value.id()]; }
  DType dtype(Value value) const;
  // Whether to buy speed with memory that recomputing cannot win back. The Program remembers that it was offered.
  bool may_trade_memory_for_speed();
  Stage stage() const { return stage_; }
  // What records the calls of cortado/ops.h at the moment, or null.
  Tape* tape() const { return tape_; }
  void set_tape(Tape* tape) { tape_ = tape; }
  Value wrap(View view);
  Buffer& buffer(BufferId id) { return program_.buffers[id]; }
  // The op that wrote the buffer of `value`, or null. The next op that is emitted invalidates it.
  const Op* producer(Value value) const;

  struct OutputSpec {
    Shape shape;
    DType dtype = DType::kF32;
    AxisOrder order;
  };
  // Appends an op, unless `identity` (its kind and attributes as text) is not empty and was emitted with the same
  // inputs before. Inputs of a MapOp are broadcast to its domain.
  std::vector<Value> emit(OpKind kind, const std::string& identity, const std::vector<Value>& inputs,
                          const std::vector<OutputSpec>& outputs);
  bool was_emitted(const std::string& identity, const std::vector<Value>& inputs) const;
  // `value` itself if it is stored that way already, else a copy that is.
  Value dense(Value value, const AxisOrder& order, DType dtype);
  Value copy(Value value, const AxisOrder& order, DType dtype);

  // How a value made by max_pool_mask came about.
  struct MaskOrigin {
    Value taps;
    Shape x_shape;
    PoolingWindow window;
  };
  void remember_mask(Value mask, MaskOrigin origin);
  const MaskOrigin* mask_origin(Value mask) const;

 private:
  BufferId state_buffer(const std::string& key, int64_t count, StateRole role, DType dtype);
  std::string key_of(const std::string& identity, const std::vector<Value>& inputs) const;
  void emit_copy(Value value, BufferId destination);

  struct PendingStore {
    BufferId buffer;
    Value value;
    int layer;
    Stage stage;
  };

  Program program_;
  int layer_ = -1;
  Stage stage_ = Stage::kForward;
  Tape* tape_ = nullptr;
  std::deque<View> views_;  // a deque, since Value::shape() hands out references
  std::unordered_map<BufferId, int> producers_;
  std::unordered_map<std::string, std::vector<Value>> emitted_;
  std::unordered_map<std::string, Value> inputs_;
  std::unordered_map<std::string, BufferId> state_buffers_;
  std::unordered_map<BufferId, size_t> store_of_;
  std::vector<PendingStore> stores_;
  std::map<BufferId, std::pair<View, MaskOrigin>> masks_;
};

}  // namespace cortado
