#pragma once

#include "rewrites/map_composer.h"

namespace cortado {

// Adds nodes to a Map that work with positions in its domain.
class Formula {
 public:
  explicit Formula(Op& op) : op_(op), composer_(op) {}

  int position(int axis) {
    View index = {kNoBuffer, 0, op_.as<MapOp>()->domain, Strides(op_.as<MapOp>()->domain.rank())};
    index.strides[axis] = index.shape[axis] > 1 ? 1 : 0;
    return composer_.add({.fn = Fn::kLoad}, &index);
  }
  int constant(int64_t number) { return composer_.add({.fn = Fn::kConstant, .constant = static_cast<float>(number)}); }
  int apply(Fn fn, int a, int b, int c = -1) { return composer_.add({.fn = fn, .a = a, .b = b, .c = c}); }
  int zero_from(int axis, int64_t size, int node) {
    const int is_real = apply(Fn::kLess, position(axis), constant(size));
    return apply(Fn::kSelect, is_real, node, constant(0));
  }
  int gather(const View& view, int index, int64_t stride, int64_t extent) {
    return composer_.add(
        {.fn = Fn::kGather, .a = index, .stride = static_cast<int32_t>(stride), .extent = static_cast<int32_t>(extent)},
        &view);
  }
  int add(const Node& node, const View* view) { return composer_.add(node, view); }

 private:
  Op& op_;
  MapComposer composer_;
};

}  // namespace cortado
