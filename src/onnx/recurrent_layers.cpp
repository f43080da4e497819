// ONNX's LSTM and RNN cannot restart a stream within a sequence, as `cont` does, so the steps are the body of a Scan.

#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

// The next h and c. Along `axis`, the gates' inputs are those of i, f, o and g.
std::vector<Tensor> lstm_cell(const Tensor& inputs, const Tensor& cell, const Tensor& cont, int64_t axis,
                              int64_t width) {
  const auto gate = [&](const char* type, int64_t i) {
    return op(type, {slice(inputs, axis, i * width, (i + 1) * width)});
  };
  const Tensor input = gate("Sigmoid", 0), forget = gate("Sigmoid", 1), output = gate("Sigmoid", 2);
  const Tensor kept = cont * forget * cell;
  const Tensor next = kept + input * gate("Tanh", 3);
  return {output * op("Tanh", {next}), next};
}

void lstm_unit(const LayerExport& e) {
  const std::vector<Tensor> next =
      lstm_cell(e.bottom(1), e.bottom(0), unsqueeze(e.bottom(2), {2}), 2, e.top_shape()[2]);
  e.set_top(next[1], 0);
  e.set_top(next[0], 1);
}

class Recurrent {
 public:
  explicit Recurrent(const LayerExport& e)
      : e_(e),
        states_(e.layer().type == "LSTM" ? 2 : 1),
        exposed_(e.num_tops() > 1),
        has_static_(e.num_bottoms() > (exposed_ ? 2 + states_ : 2)),
        recurrent_blob_(has_static_ ? 3 : 2),
        streams_(e.top_dims()[1]),
        width_(e.top_shape()[2]) {}

  void run() const {
    std::vector<Tensor> inputs(states_);
    for (int i = 0; i < states_; ++i) inputs[i] = first_state(i);
    inputs.push_back(gate_inputs());
    inputs.push_back(unsqueeze(e_.bottom(1), {2}));
    const std::vector<Tensor> results =
        e_.graph().node("Scan", inputs, {{"body", step()}, {"num_scan_inputs", int64_t{2}}}, states_ + 1);
    for (int i = 0; i < states_; ++i) hand_on(i, unsqueeze(results[i], {0}));
    if (states_ == 2) return e_.set_top(results.back());
    const Tensor mixed = times_weights(results.back(), recurrent_blob_ + 1);
    e_.set_top(op("Tanh", {mixed + e_.param(recurrent_blob_ + 2)}));
  }

 private:
  // x times the blob's transpose, in the graph of x.
  Tensor times_weights(const Tensor& x, int blob) const {
    const StoredBlob& stored = e_.blobs()[blob];
    const int64_t out = stored.shape[0], in = stored.shape[1];
    std::vector<float> transposed(stored.data.size());
    for (int64_t i = 0; i < out * in; ++i) transposed[i % in * out + i / in] = stored.data[i];
    return op("MatMul", {x, x.graph->floats(std::move(transposed), {in, out}, fmt::format("blob{}", blob))});
  }

  // All that does not depend on the step before, for all steps at once.
  Tensor gate_inputs() const {
    const Dims& x = e_.bottom_dims();
    Tensor sum = times_weights(e_.reshape(e_.bottom(), x, {x[0], x[1], product(x, 2)}), 0);
    sum = sum + e_.param(1);
    if (!has_static_) return sum;
    const Dims& fixed = e_.bottom_dims(2);
    return sum + times_weights(e_.reshape(e_.bottom(2), fixed, {fixed[0], product(fixed, 1)}), 2);
  }

  Port port(std::string name, const Dims& dims) const {
    return {std::move(name), e_.state().free_axes.axes(dims, e_.layer().name)};
  }

  std::shared_ptr<Graph> step() const {
    const std::unique_ptr<GraphBuilder> body = e_.graph().make_body();
    const auto rows = [&](const char* name, int64_t width) { return port(body->fresh_name(name), {streams_, width}); };
    const Tensor hidden = body->input(rows("h", width_)),
                 cell = states_ == 2 ? body->input(rows("c", width_)) : Tensor{};
    const Tensor given = body->input(rows("gates", e_.blobs()[0].shape[0])), cont = body->input(rows("cont", 1));
    const Tensor gates = given + times_weights(hidden * cont, recurrent_blob_);
    const std::vector<Tensor> next = cell ? lstm_cell(gates, cell, cont, 1, width_) : std::vector{op("Tanh", {gates})};
    for (const Tensor& state : next) body->output(state, rows("next", width_));
    body->output(next[0], rows("output", width_));
    return std::make_shared<Graph>(body->finish());
  }

  Port state_port(int i, const char* when) const {
    return port(e_.graph().fresh_name(fmt::format("{}_{}", i == 0 ? "h" : "c", when)), {1, streams_, width_});
  }

  Tensor first_state(int i) const {
    if (!exposed_ && !e_.state().expose_state) return filled(0, e_.shape_of({streams_, width_}));
    const Tensor given = exposed_ ? e_.bottom(e_.num_bottoms() - states_ + i) : e_.graph().input(state_port(i, "in"));
    return op("Squeeze", {given, e_.graph().ints({0})});
  }

  void hand_on(int i, const Tensor& state) const {
    if (exposed_) return e_.set_top(state, 1 + i);
    if (e_.state().expose_state) e_.state().further_outputs.emplace_back(state, state_port(i, "out"));
  }

  const LayerExport& e_;
  int states_;
  bool exposed_, has_static_;
  int recurrent_blob_;
  Dim streams_;
  int64_t width_;
};

void recurrent(const LayerExport& e) { Recurrent(e).run(); }

}  // namespace

Exporters recurrent_exporters() { return {{"LSTM", recurrent}, {"LSTMUnit", lstm_unit}, {"RNN", recurrent}}; }

}  // namespace cortado::onnx
