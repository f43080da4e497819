// A layer said in Cortado's ops. It runs on the CPU and the GPU, fused with its neighbours and in the memory plan.

#include <cortado/plugin.h>

namespace {

using cortado::Value;

// y = x * sigmoid(beta * x), with a learned beta for each channel, or one for all.
class LearnedSwish final : public cortado::Layer {
 public:
  explicit LearnedSwish(const cortado::LayerOptions& options)
      : first_beta_(static_cast<float>(options.number("beta", 1))), shared_(options.flag("channel_shared", false)) {}

  void infer(cortado::Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const int64_t channels = s.bottom(0)[1];
    s.add_param({shared_ ? 1 : channels}, {.value = first_beta_});
    s.set_top(0, s.bottom(0));
  }

  void forward(cortado::Forward& f) const override {
    const Value x = f.bottom(0);
    f.set_top(0, x * sigmoid(beta_of(f) * x));
  }

  void backward(cortado::Backward& b) const override {
    const Value x = b.bottom(0), beta = beta_of(b), dy = b.top_grad(0);
    const Value gate = sigmoid(beta * x), slope = gate * (1 - gate);
    b.add_bottom_grad(0, dy * (gate + beta * x * slope));
    b.add_param_grad(0, sum_to(dy * x * x * slope, beta.shape()));
  }

 private:
  static Value beta_of(const cortado::Pass& pass) { return along(pass.param(0), 1, pass.bottom(0).shape().rank()); }

  float first_beta_;
  bool shared_;
};
CORTADO_PLUGIN_LAYER(LearnedSwish);

}  // namespace
