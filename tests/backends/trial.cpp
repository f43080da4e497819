#include "backends/trial.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "cortado/error.h"
#include "kernels/elements.h"

namespace cortado::op_table {
namespace {

// Twice the error of one rounding; for float32, room for sums and for functions that are a few places off.
double unit_of(DType type) { return type == DType::kBF16 ? 0x1p-7 : type == DType::kF16 ? 0x1p-10 : 2e-6; }

}  // namespace

Filler between(double low, double high) {
  return [=](double uniform, int64_t) { return std::round((low + uniform * (high - low)) * 64) / 64; };
}
Filler integers(int low, int high) {
  return [=](double uniform, int64_t) { return low + std::floor(uniform * (high - low + 1)); };
}
Filler cycle(Numbers numbers) {
  return [numbers = std::move(numbers)](double, int64_t index) { return numbers[index % numbers.size()]; };
}

std::vector<int64_t> offsets_of(const Shape& shape, std::span<const int64_t> strides, int64_t origin) {
  std::vector<int64_t> offsets(shape.count(), origin);
  int64_t* data = offsets.data();
  int64_t inner = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const int64_t end = inner * shape[axis], stride = strides[axis];
    for (int64_t i = inner; i < end; ++i) data[i] = data[i - inner] + stride;
    inner = end;
  }
  return offsets;
}

Tensor Trial::image(const Shape& shape, const Filler& filler) {
  return input({shape, builder.target().activation_type(), true}, filler);
}
Tensor Trial::matrix(const Shape& shape, const Filler& filler) {
  return input({shape, builder.target().activation_type(), false}, filler);
}
Tensor Trial::input(const TensorSpec& spec, const Filler& filler) {
  const std::string name = "input " + std::to_string(given.size());
  return fill(builder.input(name, spec), name, false, filler);
}
Tensor Trial::state(const std::string& key, const Shape& shape, const Filler& filler) {
  return fill(builder.state(key, shape, StateRole::kWeights), key, true, filler);
}

Tensor Trial::fill(Value value, const std::string& name, bool is_state, const Filler& filler) {
  const int64_t count = value.shape().count();
  Tensor tensor = derive(value, {}, [&] {
    const Random random(given.size());
    Reference drawn{Numbers(count), Numbers(count)};
    for (int64_t i = 0; i < count; ++i) drawn.numbers[i] = static_cast<float>(filler(random.uniform(i), i));
    return drawn;
  });
  tensor.unit = unit_of(DType::kF32);

  const DType type = builder.dtype(value);
  std::byte* bytes =
      given.emplace_back(Given{name, is_state, std::vector<std::byte>(count * size_of(type))}).bytes.data();
  const double* number = tensor.numbers().data();
  for (const int64_t offset : offsets_of(value.shape(), builder.view(value).strides)) {
    kernels::store_any(bytes, type, static_cast<int>(offset), static_cast<float>(*number++));
  }
  return tensor;
}

Tensor Trial::derive(Value value, const std::vector<Tensor>& sources, const std::function<Reference()>& compute) {
  if (derived_ == memo_.size()) memo_.push_back(std::make_shared<const Reference>(compute()));
  Tensor tensor{value, memo_[derived_++], unit_of(builder.dtype(value))};
  CORTADO_ASSERT(static_cast<int64_t>(tensor.numbers().size()) == value.shape().count());
  for (const Tensor& source : sources) tensor.unit = std::max(tensor.unit, source.unit);
  return tensor;
}

void Trial::expect(const std::string& name, const Tensor& tensor) {
  const View& view = builder.view(tensor.value);
  // As state, the buffer is neither fused away nor converted.
  Buffer& buffer = builder.buffer(view.buffer);
  CORTADO_ASSERT(buffer.storage == Storage::kTemporary);
  buffer.storage = Storage::kState;
  buffer.name = name;
  expected.push_back({name, true, view, buffer.dtype, tensor.reference, tensor.unit});
}

void Trial::expect_output(const std::string& name, const Tensor& tensor) {
  builder.output(name, tensor.value);
  const View view = dense_view(0, tensor.shape(), row_major(tensor.shape().rank()));
  expected.push_back({name, false, view, DType::kF32, tensor.reference, tensor.unit});
}

void Trial::expect_stored(const std::string& key, const Tensor& tensor) {
  builder.store(key, tensor.value, StateRole::kWeights);
  const View view = dense_view(0, tensor.shape(), row_major(tensor.shape().rank()));
  expected.push_back({key, true, view, DType::kF32, tensor.reference, tensor.unit});
}

}  // namespace cortado::op_table
