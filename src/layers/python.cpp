#include "layers/python.h"

#include <atomic>

#include "layers/builtin.h"
#include "layers/python_interpreter.h"

namespace cortado {
namespace {

std::atomic<PythonLayerFactory> python_layer_factory = nullptr;

// Layers are also made just to ask for their traits, so no Python runs before set_up.
class PythonLayer final : public HostLayer {
 public:
  explicit PythonLayer(const LayerParameter& layer) : definition_(layer) {
    if (!layer.python_param().module().empty() && !layer.python_param().layer().empty()) return;
    throw UserError("Python layers need a module and a layer")
        .hint(R"(write python_param { module: "my_layers" layer: "MyClass" })");
  }

  void set_up(HostPass& pass) override {
    if (python_layer_factory == nullptr) start_python();
    if (python_layer_factory == nullptr) {
      throw UserError("Python has imported a caffe package that does not belong to this build of Cortado");
    }
    code_ = python_layer_factory.load()(definition_);
    code_->set_up(pass);
  }
  void reshape(HostPass& pass) override { code_->reshape(pass); }
  void forward(HostPass& pass) override { code_->forward(pass); }
  void backward(HostPass& pass) override { code_->backward(pass); }

  HostLayer* code() const { return code_.get(); }

 private:
  LayerParameter definition_;
  std::unique_ptr<HostLayer> code_;
};
CORTADO_REGISTER_LAYER_AS(Python, PythonLayer);

}  // namespace

void set_python_layer_factory(PythonLayerFactory factory) { python_layer_factory = factory; }

HostLayer* python_code_of(const Layer& layer) {
  const auto* python = dynamic_cast<const PythonLayer*>(&layer);
  return python == nullptr ? nullptr : python->code();
}

}  // namespace cortado
