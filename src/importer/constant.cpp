#include "importer/constant.h"

#include <algorithm>
#include <cmath>

#include "cortado/error.h"

namespace cortado::importer {
namespace {

// A constant like x, whose values `fill` appends to a vector, given x's own.
template <typename Fill>
Constant made_from(const Constant& x, const Shape& shape, const Fill& fill) {
  const auto filled = [&](const auto& from) {
    std::decay_t<decltype(from)> to;
    to.reserve(shape.count());
    if (shape.count() > 0) fill(from, to);
    return std::make_shared<const decltype(to)>(std::move(to));
  };
  Constant result = x;
  result.shape = shape;
  if (x.floats) result.floats = filled(*x.floats);
  if (x.integers) result.integers = filled(*x.integers);
  return result;
}

const std::vector<float>& values_of(const Constant& x, const std::vector<float>& /*like*/) { return *x.floats; }
const Integers& values_of(const Constant& x, const Integers& /*like*/) { return *x.integers; }

int64_t truncated(double value) {
  constexpr double kPastInt64 = 0x1p63;
  if (std::isnan(value)) return 0;
  return value >= kPastInt64 ? INT64_MAX : value <= -kPastInt64 ? INT64_MIN : static_cast<int64_t>(value);
}

}  // namespace

ElementType element_type(int64_t number) {
  constexpr int64_t kString = 8;
  if ((number >= 1 && number <= 13 && number != kString) || number == 16) return static_cast<ElementType>(number);
  throw UserError("its elements are {}, which Cortado cannot import",
                  number == kString ? "strings" : fmt::format("of ONNX's type {}", number));
}

bool is_float(ElementType type) {
  return type == ElementType::kFloat || type == ElementType::kDouble || type == ElementType::kHalf ||
         type == ElementType::kBfloat16;
}

int64_t wrapped(int64_t value, ElementType type) {
  switch (type) {
    case ElementType::kBool:
      return value != 0 ? 1 : 0;
    case ElementType::kUint8:
      return static_cast<uint8_t>(value);
    case ElementType::kInt8:
      return static_cast<int8_t>(value);
    case ElementType::kUint16:
      return static_cast<uint16_t>(value);
    case ElementType::kInt16:
      return static_cast<int16_t>(value);
    case ElementType::kUint32:
      return static_cast<uint32_t>(value);
    case ElementType::kInt32:
      return static_cast<int32_t>(value);
    default:
      return value;
  }
}

Constant Constant::reshaped(const Shape& to) const {
  CORTADO_ASSERT(to.count() == shape.count());
  Constant result = *this;
  result.shape = to;
  return result;
}

Constant float_constant(const Shape& shape, std::vector<float> values) {
  CORTADO_ASSERT(shape.count() == std::ssize(values));
  return {.shape = shape, .floats = std::make_shared<const std::vector<float>>(std::move(values))};
}

Constant integer_constant(const Shape& shape, Integers values, ElementType type) {
  CORTADO_ASSERT(shape.count() == std::ssize(values));
  return {.shape = shape, .type = type, .integers = std::make_shared<const Integers>(std::move(values))};
}

bool have_same_values(const Constant& a, const Constant& b) {
  if (a.shape != b.shape || is_float(a.type) != is_float(b.type)) return false;
  return a.floats ? a.floats == b.floats || *a.floats == *b.floats : *a.integers == *b.integers;
}

void Folder::spend(int64_t elements) {
  if (elements > left_) {
    throw UserError("the constants that the model computes or repeats are over its limit of {} elements", budget_);
  }
  left_ -= elements;
}

Constant Folder::strided(const Constant& x, const Shape& shape, int64_t offset, const Integers& strides) {
  spend(shape.count());
  const Integers sizes = shape.to_vector();
  return made_from(x, shape, [&](const auto& from, auto& to) {
    Integers index(sizes.size());
    for (int64_t left = shape.count(), at = offset; left > 0; --left) {
      to.push_back(from[at]);
      for (size_t axis = sizes.size(); axis-- > 0;) {
        at += strides[axis];
        if (++index[axis] < sizes[axis]) break;
        at -= strides[axis] * sizes[axis];
        index[axis] = 0;
      }
    }
  });
}

Constant Folder::broadcast(const Constant& x, const Shape& shape) {
  if (x.shape.count() == shape.count()) return x.reshaped(shape);
  const Shape from = with_rank(x.shape, shape.rank());
  Integers strides = strides_of(from);
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  return strided(x, shape, 0, strides);
}

Constant Folder::transpose(const Constant& x, const Axes& order) {
  const Integers from = strides_of(x.shape);
  Integers dims, strides;
  for (const int axis : order) {
    dims.push_back(x.shape[axis]);
    strides.push_back(from[axis]);
  }
  return strided(x, Shape(dims), 0, strides);
}

Constant Folder::take(const Constant& x, int axis, const Integers& indices) {
  const Shape shape = checked_shape(x.shape.with(axis, std::ssize(indices)).to_vector());
  spend(shape.count());
  const int64_t size = x.shape[axis], inner = shape.count(axis + 1, shape.rank());
  return made_from(x, shape, [&](const auto& from, auto& to) {
    for (int64_t row = 0, rows = shape.count(0, axis); row < rows; ++row) {
      for (const int64_t index : indices) {
        const auto first = from.begin() + (row * size + index) * inner;
        to.insert(to.end(), first, first + inner);
      }
    }
  });
}

Constant Folder::concat(const std::vector<Constant>& pieces, int axis, const Shape& shape) {
  spend(shape.count());
  Constant result = made_from(pieces[0], shape, [&](const auto& like, auto& to) {
    for (int64_t row = 0, rows = shape.count(0, axis); row < rows; ++row) {
      for (const Constant& piece : pieces) {
        const int64_t length = piece.shape.count(axis, shape.rank());
        const auto first = values_of(piece, like).begin() + row * length;
        to.insert(to.end(), first, first + length);
      }
    }
  });
  result.learns = std::ranges::any_of(pieces, &Constant::learns);
  return result;
}

Constant Folder::cast(const Constant& x, ElementType type) {
  Constant result = x;
  result.type = type;
  if (x.type == type || (x.floats && is_float(type))) return result;
  spend(x.shape.count());
  if (is_float(type)) {
    result.floats = std::make_shared<const std::vector<float>>(x.integers->begin(), x.integers->end());
    result.integers = nullptr;
    return result;
  }
  Integers values(x.shape.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t whole = x.integers                   ? (*x.integers)[i]
                          : type == ElementType::kBool ? x.at(i) != 0
                                                       : truncated(x.at(i));
    values[i] = wrapped(whole, type);
  }
  return integer_constant(x.shape, std::move(values), type);
}

}  // namespace cortado::importer
