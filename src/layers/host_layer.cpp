#include "cortado/host_layer.h"

#include <algorithm>

namespace cortado {

void HostBlob::reshape(const Shape& shape) {
  const auto dims = shape.dims();
  if (std::any_of(dims.begin(), dims.end(), [](int64_t size) { return size < 0; }) ||
      shape.count() > Shape::kMaxCount) {
    throw UserError("a blob cannot be {}: no axis may be negative, and it holds at most {} elements", shape.to_string(),
                    Shape::kMaxCount);
  }
  shape_ = shape;
  if (shape.count() <= capacity_) return;
  capacity_ = shape.count();
  data_.reset();
  diff_.reset();
}

const HostBlob::Memory& HostBlob::allocated(Memory& memory) const {
  if (!memory) memory = std::make_shared<std::vector<float>>(capacity_);
  return memory;
}

void HostLayer::backward(HostPass& /*pass*/) {
  throw UserError("a gradient has to pass through it, but it has no backward")
      .hint("write one, or stop the gradient with propagate_down: false or with passes_gradient()");
}

void HostLayer::infer(Shapes& /*s*/) const { fail_assertion(__FILE__, __LINE__, "the host to give the shapes"); }

void HostLayer::forward(Forward& /*f*/) const { fail_assertion(__FILE__, __LINE__, "the host to give the tops"); }

}  // namespace cortado
