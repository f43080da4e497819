#include "backends/convolution_reference.h"

namespace cortado::op_table {
namespace {

// Calls visit(x, w, y) with the row-major offsets of each product's two factors and of its sum.
template <typename Visit>
void for_each_term(const Convolution& c, const Shape& y, Visit visit) {
  const ConvolutionGeometry g = c.geometry();
  const int rank = y.rank();
  const int64_t x_places = c.x.count(2, rank), y_places = y.count(2, rank), taps = c.weights.count(2, rank);
  const int64_t channels = c.x[1], filters = y[1], depth = c.weights[1], planes = y.count(0, 2);
  for (int64_t pair = 0; pair < y_places * taps; ++pair) {
    int64_t source = 0;
    bool inside = true;
    for (int axis = 2; axis < rank; ++axis) {
      const int64_t out = pair / taps / y.count(axis + 1, rank) % y[axis];
      const int64_t tap = pair % taps / c.weights.count(axis + 1, rank) % c.weights[axis];
      const int64_t in = out * g.stride[axis - 2] + tap * g.dilation[axis - 2] - g.pad[axis - 2];
      inside = inside && in >= 0 && in < c.x[axis];
      source = source * c.x[axis] + in;
    }
    for (int64_t plane = 0; inside && plane < planes; ++plane) {
      const int64_t filter = plane % filters,
                    first = plane / filters * channels + filter / (filters / g.groups) * depth;
      for (int64_t i = 0; i < depth; ++i) {
        visit((first + i) * x_places + source, (filter * depth + i) * taps + pair % taps,
              plane * y_places + pair / taps);
      }
    }
  }
}

// `add_term` takes the sums and the three offsets.
template <typename AddTerm>
Tensor summed(Trial& t, Value value, const Convolution& c, const Shape& y, AddTerm add_term) {
  return as_product(t, t.derive(value, {}, [&] {
    Sums sums(value.shape().count());
    for_each_term(c, y, [&](int64_t i, int64_t j, int64_t k) { add_term(sums, i, j, k); });
    return std::move(sums).finish();
  }));
}

}  // namespace

Tensor convolved(Trial& t, const Convolution& c, const Tensor& x, const Tensor& w) {
  const Value y = convolution(x.value, w.value, c.geometry());
  const double *xs = x.numbers().data(), *ws = w.numbers().data();
  return summed(t, y, c, y.shape(), [&](Sums& sums, int64_t i, int64_t j, int64_t k) { sums.add(k, xs[i] * ws[j]); });
}

Tensor data_gradient_of(Trial& t, const Convolution& c, const Tensor& dy, const Tensor& w) {
  const double *ws = w.numbers().data(), *dys = dy.numbers().data();
  return summed(t, convolution_data_gradient(dy.value, w.value, c.x, c.geometry()), c, dy.shape(),
                [&](Sums& sums, int64_t i, int64_t j, int64_t k) { sums.add(i, ws[j] * dys[k]); });
}

Tensor weight_gradient_of(Trial& t, const Convolution& c, const Tensor& x, const Tensor& dy) {
  const double *xs = x.numbers().data(), *dys = dy.numbers().data();
  return summed(t, convolution_weight_gradient(x.value, dy.value, c.weights, c.geometry()), c, dy.shape(),
                [&](Sums& sums, int64_t i, int64_t j, int64_t k) { sums.add(j, xs[i] * dys[k]); });
}

}  // namespace cortado::op_table
