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

  // The gradients and the ONNX form follow from these calls.
  void forward(cortado::Forward& f) const override {
    const Value x = f.bottom(0), beta = along(f.param(0), 1, x.shape().rank());
    f.set_top(0, x * sigmoid(beta * x));
  }

 private:
  float first_beta_;
  bool shared_;
};
CORTADO_PLUGIN_LAYER(LearnedSwish);

}  // namespace
