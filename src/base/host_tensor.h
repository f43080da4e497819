#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "cortado/shape.h"

namespace cortado {

// The form of a tensor that goes from the host to a Program.
struct TensorSpec {
  Shape shape;  // always in Caffe's order, N x C x H x W
  DType dtype = DType::kF32;
  bool channels_last = false;  // stored as N x H x W x C, as image decoders give it

  int64_t bytes() const { return shape.count() * size_of(dtype); }
  bool operator==(const TensorSpec& other) const = default;
};

struct HostTensor {
  TensorSpec spec;
  std::vector<std::byte> bytes;

  HostTensor() = default;
  explicit HostTensor(TensorSpec form) : spec(std::move(form)), bytes(spec.bytes()) {}

  template <typename T>
  std::span<T> as() {
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  template <typename T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

}  // namespace cortado
