#include "host_layers.h"

#include <algorithm>

#include "base/random.h"
#include "cortado/plugin.h"
#include "layers/plugins.h"

namespace cortado {
namespace {

HostLog& host_log() {
  static HostLog log;
  return log;
}

class HostOneWay : public HostLayer {
 public:
  void reshape(HostPass& pass) override {
    for (size_t i = 0; i < pass.tops.size(); ++i) pass.tops[i].reshape(pass.bottoms.at(i).shape());
  }
  void forward(HostPass& pass) override {
    for (size_t i = 0; i < pass.tops.size(); ++i)
      std::ranges::copy(pass.bottoms[i].data(), pass.tops[i].data().begin());
  }
};
CORTADO_PLUGIN_LAYER(HostOneWay);

class HostIdentity final : public HostOneWay {
 public:
  void set_up(HostPass& /*pass*/) override { host_log().calls.emplace_back("set_up"); }
  void reshape(HostPass& pass) override {
    host_log().calls.emplace_back("reshape");
    HostOneWay::reshape(pass);
  }
  void forward(HostPass& pass) override {
    host_log().calls.emplace_back("forward");
    HostOneWay::forward(pass);
    if (host_log().after_forward) host_log().after_forward(pass);
  }
  void backward(HostPass& pass) override {
    host_log().calls.emplace_back("backward");
    for (size_t i = 0; i < pass.tops.size(); ++i) {
      if (pass.propagate_down[i]) std::ranges::copy(pass.tops[i].diff(), pass.bottoms[i].diff().begin());
    }
  }
};
CORTADO_PLUGIN_LAYER(HostIdentity);

class HostGain final : public HostLayer {
 public:
  void set_up(HostPass& pass) override { pass.params.emplace_back().data()[0] = 1.5F; }
  void reshape(HostPass& pass) override { pass.tops[0].reshape(pass.bottoms[0].shape()); }
  void forward(HostPass& pass) override {
    const float gain = pass.params[0].data()[0];
    std::ranges::transform(pass.bottoms[0].data(), pass.tops[0].data().begin(), [&](float x) { return gain * x; });
  }
  void backward(HostPass& pass) override {
    const std::span<const float> dy = pass.tops[0].diff();
    for (size_t i = 0; i < dy.size(); ++i) {
      pass.bottoms[0].diff()[i] = pass.params[0].data()[0] * dy[i];
      pass.params[0].diff()[0] += pass.bottoms[0].data()[i] * dy[i];
    }
  }
};
CORTADO_PLUGIN_LAYER(HostGain);

class HostSquares final : public HostLayer {
 public:
  bool is_loss() const override { return true; }
  bool passes_gradient(int bottom) const override { return bottom == 0; }
  void reshape(HostPass& /*pass*/) override {}
  void forward(HostPass& pass) override {
    slopes_.clear();
    const auto rows = static_cast<float>(pass.bottoms[0].shape()[0]);
    float& loss = pass.tops[0].data()[0] = 0;
    for (size_t i = 0; i < pass.bottoms[0].data().size(); ++i) {
      const float error = pass.bottoms[0].data()[i] - pass.bottoms[1].data()[i];
      loss += error * error / (2 * rows);
      slopes_.push_back(error / rows);
    }
  }
  void backward(HostPass& pass) override { std::ranges::copy(slopes_, pass.bottoms[0].diff().begin()); }

 private:
  std::vector<float> slopes_;
};
CORTADO_PLUGIN_LAYER(HostSquares);

class HostRows final : public HostLayer {
 public:
  void reshape(HostPass& pass) override {
    const auto rows = static_cast<int64_t>(1 + Random(pass.seed).below(100, 4));
    pass.tops[0].reshape({rows, 3});
    pass.tops[1].reshape({rows});
  }
  void forward(HostPass& pass) override {
    std::ranges::fill(pass.tops[1].data(), 0);
    for (size_t i = 0; i < pass.tops[0].data().size(); ++i) {
      pass.tops[1].data()[i / 3] += pass.tops[0].data()[i] = Random(pass.seed).gaussian(i);
    }
  }
};
CORTADO_PLUGIN_LAYER(HostRows);

class Counted final : public Layer {
 public:
  void infer(Shapes& s) const override { s.set_top(0, s.bottom(0)); }
  void forward(Forward& f) const override {
    const auto run = [](const KernelArguments& a) {
      ++host_log().kernel_runs;
      std::copy_n(a.inputs[0], a.input_shapes[0].count(), a.outputs[0]);
    };
    f.set_top(0, custom({"counted", run}, {f.bottom(0)}, {f.top_shape(0)})[0]);
  }
  void backward(Backward& b) const override { b.add_bottom_grad(0, b.top_grad(0)); }
};
CORTADO_PLUGIN_LAYER(Counted);

}  // namespace

int HostLog::count(const std::string& call) const { return static_cast<int>(std::ranges::count(calls, call)); }

HostLog& fresh_host_log() {
  register_linked_layers();
  return host_log() = {};
}

std::string in_place(const std::string& type, const std::string& blob, const std::string& name) {
  return fmt::format("layer {{ name: '{0}' type: '{1}' bottom: '{2}' top: '{2}' }}\n", name, type, blob);
}

}  // namespace cortado
