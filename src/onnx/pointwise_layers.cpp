// Layers that work element by element, and those that make a blob from nothing.

#include "layers/builtin.h"
#include "layers/filler.h"
#include "onnx/layer_export.h"

namespace cortado::onnx {
namespace {

Tensor rectify(const Tensor& x, float slope) {
  return slope == 0 ? op("Relu", {x}) : op("LeakyRelu", {x}, {{"alpha", slope}});
}

Tensor clip(const Tensor& x, float least, float most) {
  return op("Clip", {x, x.graph->number(least), x.graph->number(most)});
}

void relu(const LayerExport& e) { e.set_top(rectify(e.bottom(), e.options().relu_param().negative_slope())); }

void relu6(const LayerExport& e) {
  constexpr float kCap = 6;
  const float slope = e.options().relu6_param().negative_slope();
  e.set_top(slope == 0 ? clip(e.bottom(), 0, kCap) : op("Min", {rectify(e.bottom(), slope), e.graph().number(kCap)}));
}

void prelu(const LayerExport& e) { e.set_top(op("PRelu", {e.bottom(), e.per_channel(e.blobs()[0].data)})); }

void elu(const LayerExport& e) { e.set_top(op("Elu", {e.bottom()}, {{"alpha", e.options().elu_param().alpha()}})); }

void dropout(const LayerExport& e) {
  const caffe::DropoutParameter& p = e.options().dropout_param();
  GraphBuilder& g = e.graph();
  Tensor y = e.bottom();
  if (p.dropout_ratio() > 0 && (e.layer().training || p.sample_weights_test())) {
    // ONNX Runtime's optimiser removes a Dropout whose mask nobody reads, whatever its mode.
    const std::vector<Tensor> dropped = g.node("Dropout", {y, g.number(p.dropout_ratio()), g.boolean(true)}, {}, 2);
    y = op("Where", {dropped[1], dropped[0], g.number(0)});
  }
  e.set_top(p.scale_train() ? y : y * (1 - p.dropout_ratio()));
}

void dummy_data(const LayerExport& e) {
  const auto& fillers = e.options().dummy_data_param().data_filler();
  for (int i = 0; i < e.num_tops(); ++i) {
    const Filler filler = fillers.empty() ? Filler{} : to_filler(fillers[fillers.size() == 1 ? 0 : i]);
    const Shape& shape = e.top_shape(i);
    const auto random = [&](const char* type, const Attribute& a, const Attribute& b) {
      e.set_top(e.graph().node(type, {}, {{"shape", shape.to_vector()}, a, b}, 1)[0], i);
    };
    if (filler.type == "constant") {
      e.set_top(filled(filler.value, e.graph().ints(shape.to_vector())), i);
    } else if (filler.type == "bilinear") {
      std::vector<float> values(shape.count());
      fill(filler, shape, Random(0), values);
      e.set_top(e.graph().floats(std::move(values), shape), i);
    } else if (filler.type == "uniform") {
      random("RandomUniform", {"low", filler.min}, {"high", filler.max});
    } else if (filler.type == "gaussian" && filler.sparse < 0) {
      random("RandomNormal", {"mean", filler.mean}, {"scale", filler.std});
    } else {
      throw UserError("ONNX cannot draw from its '{}' filler", filler.type).hint("--shape makes its tops inputs");
    }
  }
}

}  // namespace

Exporters pointwise_exporters() {
  using E = const LayerExport&;
  return {
      {"BNLL", [](E e) { e.set_top(op("Softplus", {e.bottom()})); }},
      {"Clip",
       [](E e) { e.set_top(clip(e.bottom(), e.options().clip_param().min(), e.options().clip_param().max())); }},
      {"Dropout", dropout},
      {"DummyData", dummy_data},
      {"ELU", elu},
      {"PReLU", prelu},
      {"ReLU", relu},
      {"ReLU6", relu6},
  };
}

}  // namespace cortado::onnx
