// Layers that work element by element, and those that make a blob from nothing.

#include <cmath>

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

double log_of_base(float base) { return base == -1 ? 1 : std::log(double{base}); }

void relu(const LayerExport& e) { e.set_top(rectify(e.bottom(), e.options().relu_param().negative_slope())); }

void relu6(const LayerExport& e) {
  constexpr float kCap = 6;
  const float slope = e.options().relu6_param().negative_slope();
  e.set_top(slope == 0 ? clip(e.bottom(), 0, kCap) : op("Min", {rectify(e.bottom(), slope), e.graph().number(kCap)}));
}

void prelu(const LayerExport& e) { e.set_top(op("PRelu", {e.bottom(), e.per_channel(e.blobs()[0].data)})); }

void elu(const LayerExport& e) { e.set_top(op("Elu", {e.bottom()}, {{"alpha", e.options().elu_param().alpha()}})); }

void swish(const LayerExport& e) {
  e.set_top(e.bottom() * op("Sigmoid", {e.bottom() * e.options().swish_param().beta()}));
}

void threshold(const LayerExport& e) {
  e.set_top(
      cast(op("Greater", {e.bottom(), e.graph().number(e.options().threshold_param().threshold())}), Type::kFloat));
}

void power(const LayerExport& e) {
  const caffe::PowerParameter& p = e.options().power_param();
  if (p.power() == 0 || p.scale() == 0)
    return e.set_top(filled(std::pow(p.shift(), p.power()), op("Shape", {e.bottom()})));
  const Tensor u = e.bottom() * p.scale() + p.shift();
  e.set_top(p.power() == 1 ? u : p.power() == 2 ? u * u : op("Pow", {u, e.graph().number(p.power())}));
}

void exponential(const LayerExport& e) {
  const caffe::ExpParameter& p = e.options().exp_param();
  e.set_top(op("Exp", {e.bottom() * (p.scale() * log_of_base(p.base())) + p.shift() * log_of_base(p.base())}));
}

void logarithm(const LayerExport& e) {
  const caffe::LogParameter& p = e.options().log_param();
  e.set_top(op("Log", {e.bottom() * p.scale() + p.shift()}) * (1 / log_of_base(p.base())));
}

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

// The operand of a Scale or a Bias is its second bottom or its next blob, and starts at `axis` of the first bottom.
class Operands {
 public:
  Operands(const LayerExport& e, int axis) : e_(e) {
    const int rank = (e.num_bottoms() == 2 ? e.bottom_shape(1) : e.blobs()[0].shape).rank();
    if (rank > 0) ones_ = range(rank, e.bottom_shape().rank() - e.axis(axis));
  }
  Tensor first() const { return e_.num_bottoms() == 2 ? unsqueeze(e_.bottom(1), ones_) : blob(0); }
  Tensor blob(int i) const { return e_.param(i, e_.blobs()[i].shape.append(Shape(Ints(ones_.size(), 1)))); }

 private:
  const LayerExport& e_;
  Ints ones_;  // the axes of size 1 that follow the operand's own
};

void scale(const LayerExport& e) {
  const Operands operands(e, e.options().scale_param().axis());
  const Tensor y = e.bottom() * operands.first();
  e.set_top(e.options().scale_param().bias_term() ? y + operands.blob(e.num_bottoms() == 2 ? 0 : 1) : y);
}

void bias(const LayerExport& e) { e.set_top(e.bottom() + Operands(e, e.options().bias_param().axis()).first()); }

void eltwise(const LayerExport& e) {
  using Options = caffe::EltwiseParameter;
  const Options& p = e.options().eltwise_param();
  const auto term = [&](int i) {
    return p.operation() == Options::SUM && p.coeff_size() > 0 ? e.bottom(i) * p.coeff(i) : e.bottom(i);
  };
  const char* type = p.operation() == Options::SUM ? "Add" : p.operation() == Options::PROD ? "Mul" : "Max";
  Tensor y = term(0);
  for (int i = 1; i < e.num_bottoms(); ++i) y = op(type, {y, term(i)});
  e.set_top(y);
}

void axpy(const LayerExport& e) {
  const Dims gate = sub(e.top_dims(), 0, 2) + Dims(e.top_dims().size() - 2);
  e.set_top(e.bottom(1) * e.reshape(e.bottom(0), e.bottom_dims(0), gate) + e.bottom(2));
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
  return {{"AbsVal", [](E e) { e.set_top(op("Abs", {e.bottom()})); }},
          {"Axpy", axpy},
          {"Bias", bias},
          {"BNLL", [](E e) { e.set_top(op("Softplus", {e.bottom()})); }},
          {"Clip",
           [](E e) { e.set_top(clip(e.bottom(), e.options().clip_param().min(), e.options().clip_param().max())); }},
          {"Dropout", dropout},
          {"DummyData", dummy_data},
          {"Eltwise", eltwise},
          {"ELU", elu},
          {"Exp", exponential},
          {"Log", logarithm},
          {"Parameter", [](E e) { e.set_top(e.param(0)); }},
          {"Power", power},
          {"PReLU", prelu},
          {"ReLU", relu},
          {"ReLU6", relu6},
          {"Scale", scale},
          {"Sigmoid", [](E e) { e.set_top(op("Sigmoid", {e.bottom()})); }},
          {"Swish", swish},
          {"TanH", [](E e) { e.set_top(op("Tanh", {e.bottom()})); }},
          {"Threshold", threshold}};
}

}  // namespace cortado::onnx
