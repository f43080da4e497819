#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "cortado/shape.h"

// A list is a blob whose number of rows depends on the data, such as the boxes of a batch. So that one Program serves
// all numbers, it has room for more: its real rows come first, and every number of the idle rows after them is -1.
// The first row always counts as real, since no axis may be empty. net/list_wiring.h says who sees idle rows.
namespace cortado {

constexpr float kIdle = -1;

// What a layer implements, beside Layer, if a top of it is a list. It infers the shape with all the room.
class ListMaker {
 public:
  struct List {
    int axis = 0;                // of the rows; the axes before it have size 1
    int64_t rows_at_set_up = 0;  // what Caffe shows before the first pass; 0 for the inferred number
  };

  virtual ~ListMaker() = default;
  // It is asked before the layer is set up, when it says yes in doubt, and again afterwards.
  virtual std::optional<List> list_of(int top) const = 0;
  // A data layer may add idle rows only if this was called before it is opened. Other layers always add them.
  virtual void allow_idle_rows() {}
};

// The room that a data layer gives to the rows of a batch. It is ample, so that few runs ever see a second size.
inline int64_t list_capacity(int64_t rows, int64_t batch_size) {
  int64_t capacity = std::max<int64_t>(256, 64 * batch_size);
  while (capacity < rows) capacity *= 4;
  return capacity;
}

// The shape of a list without its idle rows, whose values are then the first ones of `values`.
inline Shape without_idle_rows(const Shape& shape, int axis, std::span<const float> values) {
  const int64_t width = shape.count() / shape[axis];
  int64_t end = shape.count();
  while (end > 1 && values[end - 1] == kIdle) --end;
  return shape.with(axis, (end + width - 1) / width);
}

}  // namespace cortado
