#include "layers/taped_forward.h"

namespace cortado {

TapedForward::TapedForward(const Layer& layer, const Pass& source)
    : source_(source),
      peer_(source.num_bottoms() > 0 ? source.bottom(0) : source.constant(0)),
      tops_(source.num_tops()) {
  tape_.record(peer_.builder(), [&] { layer.forward(*this); });
  for (size_t i = 0; i < tops_.size(); ++i) {
    if (!tops_[i]) throw UserError("its forward pass gives no value for top {}", i);
  }
}

Value TapedForward::given(Call::Kind kind, int number, const Shape& shape, const std::function<Value()>& fetch) const {
  Value& value = given_[fmt::format("{} {} {}", static_cast<int>(kind), number, shape.to_string())];
  if (!value) value = taped(peer_, {kind, {}, {number}}, fetch);
  return value;
}

Value TapedForward::bottom(int i) const {
  return given(Call::kBottom, i, {}, [&] { return source_.bottom(i); });
}

Value TapedForward::param(int i) const {
  return given(Call::kParam, i, {}, [&] { return source_.param(i); });
}

Value TapedForward::constant(float number, const Shape& shape) const { return cortado::constant(peer_, number, shape); }

Value TapedForward::uniform(const Shape& shape, int draw) const {
  return given(Call::kUniform, draw, shape, [&] { return source_.uniform(shape, draw); });
}

Value TapedForward::gaussian(const Shape& shape, int draw) const {
  return given(Call::kGaussian, draw, shape, [&] { return source_.gaussian(shape, draw); });
}

}  // namespace cortado
