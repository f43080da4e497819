// A plug-in whose layers state only their shapes and `forward`, for the tests of the default backward pass and export.

#include <cortado/host_layer.h>
#include <cortado/plugin.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

namespace cortado {
namespace {

int64_t batch(Value x) { return x.shape()[0]; }
Value flat(Value x) { return rows(x, 1); }
// Whole numbers from -1 to 6, some of which are no valid index.
Value indices(Value x) { return floor(sigmoid(x * 2) * 8) - 1; }

Value copy_by_kernel(Value x) {
  const auto host = [](const KernelArguments& a) { std::copy_n(a.inputs[0], a.input_shapes[0].count(), a.outputs[0]); };
  return custom({.name = "copy", .host = host}, {x}, {x.shape()})[0];
}

const ConvolutionGeometry kGeometry{.stride = {2, 2}, .pad = {1, 0}, .dilation = {1, 2}, .groups = 2};
const PoolingWindow kWindow{
    .kernel_h = 3, .kernel_w = 2, .stride_h = 2, .stride_w = 2, .pad_h = 1, .out_h = 3, .out_w = 2};

// x is N x 4 x 6 x 6, and the blob w is 4 x 2 x 3 x 2. The top is what a formula gives, flattened from axis 1 on.
using Function = std::function<Value(Value x, Value w)>;
const std::map<std::string, Function>& functions() {
  const auto channels = [](Value w) { return along(reshape(slice(flat(w), 1, 0, 1), {4}), 1, 4); };
  // clang-format off
  static const std::map<std::string, Function> kAll = {
      {"arithmetic", [=](Value x, Value w) { return -(x - channels(w)) * x / (2 + x * x) + 1 / (3 - x) - 2 * channels(w); }},
      {"smooth", [](Value x, Value) { return exp(x) + tanh(x) * sigmoid(x) + log1p(x * x) + log(x * x + 2) + sqrt(x * x + 1) + rsqrt(x * x + 1); }},
      {"powers", [=](Value x, Value w) { return pow(x * x + 1, channels(w)) + pow(2, x) + pow(x, 2) + pow(x, 3) + pow(x, 1) + pow(x, 0); }},
      {"kinks", [=](Value x, Value w) { return relu(x - 0.5) + abs(x - 0.3) + minimum(x, channels(w) + 0.5) * maximum(0.4, x) + relu_gradient(x - 0.6, x * x); }},
      {"steps", [](Value x, Value) { return x * (sign(x) + floor(x * 2) + trunc(x * -2) + is_finite(x) + less_equal(x, 0.5) + not_equal(x, 7) + equal(x, x)); }},
      {"branch_not_taken", [](Value x, Value) { return where(greater(x, 0.5), (x - 0.4) * log(x - 0.4), where(floor(x), 1, x)); }},
      {"views", [](Value x, Value) { return concat({slice(permute(x, {0, 3, 1, 2}), 3, 1, 6, 2), broadcast(slice(permute(x, {0, 2, 1, 3}), -1, 2, 3), {batch(x), 6, 4, 2})}, 3); }},
      {"reductions", [](Value x, Value) { return sum(x, {1}) * max(exact(x), {-1}) + mean(x, {0, 2}) + sum_to(x * x, {4, 1, 6}) + sum(x) * 0.01 + max(x); }},
      {"moments", [](Value x, Value) { return (x - moments(x, {0, 2}).mean) * rsqrt(moments(x, {0, 2}).variance + 0.1); }},
      {"batch_size", [](Value x, Value) {
         const auto n = static_cast<double>(batch(x));
         return x / n + sum(x, {0}) * (1 / (n + 1)) + iota(x, x.shape(), 0) * constant(x, 2 * n - 1, x.shape());
       }},
      {"shifted_rows", [](Value x, Value) { return slice(concat({x, x * 2}, 0), 0, 1, batch(x) + 1); }},
      {"pairs", [](Value x, Value) { return matmul(sigmoid(matmul(flat(x), transpose(flat(x))) * 0.01), flat(x)); }},
      {"batched_product", [](Value x, Value) { return matmul(reshape(x, {batch(x), 12, 12}), transpose(reshape(x, {batch(x), 12, 12}))); }},
      {"gather_slices", [](Value x, Value) { return gather(x, 2, along(table(x, {5, 0, 0, 9, -3, 2.5}, {6}), 2, 4)); }},
      {"gather_one", [](Value x, Value) { return gather(x, 3, indices(slice(x, 3, 0, 1))); }},
      {"gather_any", [](Value x, Value w) { return gather(x, 2, indices(slice(x, 1, 0, 1))) + gather(reshape(w, {1, 4, 2, 6}), 2, indices(x)); }},
      {"scatter_rows", [](Value x, Value) { return transpose(scatter_add_rows(transpose(slice(flat(x), 1, 0, 5)), table(x, {2, 0, 2, 7, -1}, {5}), 3)); }},
      {"scatter_planes", [](Value x, Value) { return scatter_planes(x, indices(x), 2, 2); }},
      {"convolution", [](Value x, Value w) { return convolution(x, w, kGeometry); }},
      {"deconvolution", [](Value x, Value w) { return convolution_data_gradient(x, w, {batch(x), 4, 12, 13}, kGeometry); }},
      {"pooling", [](Value x, Value) { return max_pool(x, kWindow).values + average_pool(x, kWindow); }},
      {"unpooling", [](Value x, Value) { return scatter_planes(average_pool(x, kWindow), max_pool_mask(x, kWindow), 6, 6); }},
      {"lrn", [](Value x, Value) { return lrn(x, {.size = 3, .alpha = 2}); }},

      {"filter_gradient", [](Value x, Value w) { return x * sum(tanh(convolution_weight_gradient(x, convolution(x, w, kGeometry), w.shape(), kGeometry) * 0.05)); }},
      {"spread_average", [](Value x, Value) { return average_pool_gradient(average_pool(x, kWindow), x.shape(), kWindow); }},
      {"kernel", [=](Value x, Value w) { return copy_by_kernel(x) * channels(w); }},
      {"kernel_on_constant", [=](Value x, Value w) { return copy_by_kernel(stop_gradient(x)) * channels(w); }},
      {"row_by_row", [](Value x, Value) {
         std::vector<Value> pieces;
         for (int64_t i = 0; i < batch(x); ++i) pieces.push_back(slice(x, 0, i, i + 1));
         return concat(pieces, 0);
       }},
      {"root_of_batch", [](Value x, Value) { return x * std::sqrt(static_cast<double>(batch(x))); }},
  };
  // clang-format on
  return kAll;
}

class Formula final : public Layer {
 public:
  explicit Formula(const LayerOptions& options)
      : function_(functions().at(options.text("name"))), width_(options.integer("width")) {}

  void infer(Shapes& s) const override {
    s.add_param({4, 2, 3, 2}, {.type = "uniform", .min = -0.5, .max = 0.5});
    s.set_top(0, {s.bottom(0)[0], width_});
  }
  void forward(Forward& f) const override { f.set_top(0, function_(f.bottom(0), f.param(0))); }

 private:
  Function function_;
  int64_t width_;
};
CORTADO_PLUGIN_LAYER(Formula);

// Adds the same noise twice and takes it away twice, so only one draw for both leaves x.
class Jitter final : public Layer {
 public:
  void infer(Shapes& s) const override { s.set_top(0, s.bottom(0)); }
  void forward(Forward& f) const override {
    const Shape& shape = f.top_shape(0);
    f.set_top(0, f.bottom(0) * (1 + f.uniform(shape) - f.uniform(shape)) + f.gaussian(shape, 1) - f.gaussian(shape, 1));
  }
};
CORTADO_PLUGIN_LAYER(Jitter);

// Cross-entropy that weighs easy samples down. Its name does not tell that it is a loss.
class Focal final : public Layer {
 public:
  void infer(Shapes& s) const override { s.set_top(0, {}); }
  void forward(Forward& f) const override {
    const Value x = exact(f.bottom(0)), shifted = x - stop_gradient(max(x, {1}));
    const Value log_p = gather(shifted, 1, along(f.bottom(1), 0, 2)) - log(sum(exp(shifted), {1}));
    f.set_top(0, -mean(pow(1 - exp(log_p), 2) * log_p, {0}));
  }
  LayerTraits traits() const override {
    return {.role = LayerTraits::Role::kLoss,
            .activation = LayerTraits::Activation::kSoftmax,
            .labels = LayerTraits::Labels{}};
  }
};
CORTADO_PLUGIN_LAYER(Focal);

class MeanSquare final : public Layer {
 public:
  void infer(Shapes& s) const override { s.set_top(0, {}); }
  void forward(Forward& f) const override { f.set_top(0, mean(flat(f.bottom(0) * f.bottom(0)), {0, 1})); }
  bool is_loss() const override { return true; }
};
CORTADO_PLUGIN_LAYER(MeanSquare);

// Scales each channel, and says so.
class Gain : public Layer {
 public:
  void infer(Shapes& s) const override {
    s.add_param({s.bottom(0)[1]}, {.type = "uniform", .min = 1, .max = 2});
    s.set_top(0, s.bottom(0));
  }
  void forward(Forward& f) const override { f.set_top(0, f.bottom(0) * along(f.param(0), 1, f.top_shape(0).rank())); }
  LayerTraits traits() const override {
    return {.channel_affine = LayerTraits::ChannelAffine{.scale = 0}, .summary = "by channel"};
  }
};
CORTADO_PLUGIN_LAYER(Gain);

class Barrier final : public Gain {
 public:
  void backward(Backward& /*b*/) const override {}
};
CORTADO_PLUGIN_LAYER(Barrier);

class HostCopy final : public HostLayer {
 public:
  void reshape(HostPass& pass) override { pass.tops[0].reshape(pass.bottoms[0].shape()); }
  void forward(HostPass& pass) override {
    const auto x = pass.bottoms[0].data();
    std::copy(x.begin(), x.end(), pass.tops[0].data().begin());
  }
};
CORTADO_PLUGIN_LAYER(HostCopy);

}  // namespace
}  // namespace cortado
