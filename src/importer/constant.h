#pragma once

#include <memory>
#include <string>
#include <vector>

#include "importer/shapes.h"

namespace cortado::importer {

// With ONNX's numbers.
enum class ElementType {
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kHalf = 10,
  kDouble = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

// Refuses the others, such as strings and floats of 8 bits.
ElementType element_type(int64_t number);
bool is_float(ElementType type);
// What a whole number becomes in a type that may be too narrow for it.
int64_t wrapped(int64_t value, ElementType type);

// A tensor whose values are known on import. Copies share them.
struct Constant {
  Shape shape;
  ElementType type = ElementType::kFloat;
  std::shared_ptr<const std::vector<float>> floats;  // of the four types of float
  std::shared_ptr<const Integers> integers;          // of the others
  std::string name;                                  // of the initializer that it comes from, if any
  bool learns = false;                               // whether it is taken for a weight

  double at(int64_t i) const { return floats ? (*floats)[i] : static_cast<double>((*integers)[i]); }
  Constant reshaped(const Shape& to) const;
};

Constant float_constant(const Shape& shape, std::vector<float> values);
Constant integer_constant(const Shape& shape, Integers values, ElementType type = ElementType::kInt64);
bool have_same_values(const Constant& a, const Constant& b);

// Computes constants from constants. A few bytes of a file can ask for any amount of that, so there is a budget.
class Folder {
 public:
  explicit Folder(int64_t elements) : budget_(elements), left_(elements) {}

  // Call it before making that many elements.
  void spend(int64_t elements);

  // The elements of x at `offset` plus the sum of index times stride.
  Constant strided(const Constant& x, const Shape& shape, int64_t offset, const Integers& strides);
  Constant broadcast(const Constant& x, const Shape& shape);
  Constant transpose(const Constant& x, const Axes& order);
  // The indices are within the axis.
  Constant take(const Constant& x, int axis, const Integers& indices);
  // The pieces have one type, and shapes that fit.
  Constant concat(const std::vector<Constant>& pieces, int axis, const Shape& shape);
  Constant cast(const Constant& x, ElementType type);

 private:
  int64_t budget_, left_;
};

}  // namespace cortado::importer
