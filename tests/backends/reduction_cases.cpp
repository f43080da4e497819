#include <cmath>

#include "backends/reference.h"

namespace cortado::op_table {
namespace {

void expect_all_reductions(Trial& t, const Tensor& x, const std::vector<int>& axes) {
  t.expect("sum", reduced(t, sum(x.value, axes), x, Reduction::kSum));
  t.expect("max", reduced(t, max(x.value, axes), x, Reduction::kMax));
  const Moments measured = moments(x.value, axes);
  t.expect("mean", reduced(t, measured.mean, x, Reduction::kMean));
  t.expect("variance", reduced(t, measured.variance, x, Reduction::kVariance));
}

// Images are channels-last, the rest row-major.
Case reductions(const std::string& why, const Shape& shape, const std::vector<int>& axes) {
  return {why + ", " + shape.to_string(),
          [=](Trial& t) { expect_all_reductions(t, shape.rank() == 4 ? t.image(shape) : t.matrix(shape), axes); }};
}

void strided(Trial& t) {
  expect_all_reductions(t, sliced(t, sliced(t, t.image({3, 30, 12, 20}), 1, 5, 29), 3, 1, 20, 2), {0, 2, 3});
}

void far_from_zero(Trial& t) {
  const Tensor x = t.input({{8, 8, 33, 35}, DType::kF32, true},
                           [](double u, int64_t i) { return 3000 + u + (i % 5 == 0 ? 0.25 : 0); });
  expect_all_reductions(t, x, {0, 2, 3});
}

void not_finite(Trial& t) {
  const Tensor x = t.matrix({4, 600}, [](double, int64_t i) {
    return i == 317 ? NAN : i == 1199 ? HUGE_VAL : i >= 1800 ? -HUGE_VAL : -1.0;
  });
  t.expect("max", reduced(t, max(x.value, {1}), x, Reduction::kMax));
  t.expect("sum", reduced(t, sum(x.value, {1}), x, Reduction::kSum));
}

// BatchNorm's backward pass: two sums, and a result at every point beside them.
Case fused_sums(const Shape& shape) {
  return {"two sums and a pointwise result, " + shape.to_string(), [=](Trial& t) {
            const Tensor x = t.image(shape), dy = t.image(shape), mean = t.input({{1, shape[1], 1, 1}});
            const Tensor cut = mapped(t, relu_gradient(x.value, dy.value), {x, dy},
                                      [](double a, double b, double) { return a > 0 ? b : 0; });
            const Tensor product = multiplied(t, cut, subtracted(t, x, mean));
            t.expect_output("sum", reduced(t, sum(cut.value, {0, 2, 3}), cut, Reduction::kSum));
            t.expect_output("moment", reduced(t, sum(product.value, {0, 2, 3}), product, Reduction::kSum));
            t.expect_output("cut", cut);
          }};
}

Case softmax(const Shape& shape) {
  return {
      "softmax, " + shape.to_string(), [=](Trial& t) {
        const Tensor x = shape.rank() == 4 ? t.image(shape) : t.matrix(shape);
        const Tensor shifted = subtracted(t, x, reduced(t, max(x.value, {1}), x, Reduction::kMax));
        const Tensor e = mapped(t, exp(shifted.value), {shifted}, [](double a, double, double) { return std::exp(a); });
        const Tensor total = reduced(t, sum(e.value, {1}), e, Reduction::kSum);
        t.expect("p", mapped(t, e.value / total.value, {e, total}, [](double a, double b, double) { return a / b; }));
      }};
}

}  // namespace

std::vector<Case> reduction_cases() {
  return {reductions("by channel, split", {5, 32, 31, 29}, {0, 2, 3}),
          reductions("by channel, odd channels, split", {7, 3, 61, 59}, {0, 2, 3}),
          reductions("by channel, many channels", {3, 1048, 3, 2}, {0, 2, 3}),
          reductions("by plane", {3, 24, 7, 9}, {2, 3}),
          reductions("by pixel", {2, 12, 15, 17}, {1}),
          reductions("by pixel, of many pixels", {2, 21, 47, 45}, {1}),
          reductions("by row", {67, 1000}, {1}),
          reductions("by row, split", {2, 70001}, {1}),
          reductions("all, split", {100003}, {0}),
          reductions("all, tiny", {3}, {0}),
          reductions("either side of a kept axis", {9, 13, 50}, {0, 2}),
          {"of a strided view", strided},
          {"with a mean far from 0", far_from_zero},
          {"of infinities and NaN", not_finite},
          fused_sums({4, 48, 21, 19}),
          softmax({37, 10}),
          softmax({2, 12, 9, 11})};
}

}  // namespace cortado::op_table
