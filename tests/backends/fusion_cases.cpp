#include <fmt/core.h>

#include "backends/reference.h"

namespace cortado::op_table {
namespace {

const ConvolutionGeometry kPlain{{1, 1}, {0, 0}, {1, 1}};
const std::vector<int> kAllButChannels{0, 2, 3};

// With `backward`, x takes the place of dy.
Tensor pixel_product(Trial& t, const Tensor& x, int64_t channels, bool backward) {
  const int64_t terms = x.shape()[1], pixels = x.shape().count(2, 4);
  const Tensor w = t.image(backward ? Shape{terms, channels, 1, 1} : Shape{channels, terms, 1, 1}, between(-0.5, 0.5));
  const Shape shape = x.shape().with(1, channels);
  const Value y =
      backward ? convolution_data_gradient(x.value, w.value, shape, kPlain) : convolution(x.value, w.value, kPlain);
  return as_product(t, t.derive(y, {}, [&] {
    const double *xs = x.numbers().data(), *ws = w.numbers().data();
    Sums sums(shape.count());
    for (int64_t i = 0; i < shape.count(); ++i) {
      const int64_t channel = i / pixels % channels, first = i / (pixels * channels) * terms * pixels + i % pixels;
      for (int64_t j = 0; j < terms; ++j)
        sums.add(i, xs[first + j * pixels] * ws[backward ? j * channels + channel : channel * terms + j]);
    }
    return std::move(sums).finish();
  }));
}

// With `backward`, x takes the place of dy, and the result is as large as it can be.
Tensor depthwise(Trial& t, const Tensor& x, int64_t stride, int64_t pad, bool backward) {
  const int64_t channels = x.shape()[1];
  const Tensor w = t.image({channels, 1, 3, 3}, between(-1, 1));
  const ConvolutionGeometry geometry{{stride, stride}, {pad, pad}, {1, 1}, channels};
  const auto widened = [&](int axis) { return x.shape()[axis] * stride + 2 - 2 * pad; };
  const Value y = backward ? convolution_data_gradient(x.value, w.value,
                                                       x.shape().with(2, widened(2)).with(3, widened(3)), geometry)
                           : convolution(x.value, w.value, geometry);
  return as_product(t, t.derive(y, {}, [&] {
    const Shape &large = backward ? y.shape() : x.shape(), &small = backward ? x.shape() : y.shape();
    Sums sums(y.shape().count());
    for (int64_t i = 0; i < small.count() * 9; ++i) {
      const int64_t at = i / 9, plane = at / small.count(2, 4);
      const int64_t row = at / small[3] % small[2] * stride + i % 9 / 3 - pad,
                    column = at % small[3] * stride + i % 3 - pad;
      if (row < 0 || row >= large[2] || column < 0 || column >= large[3]) continue;
      const int64_t under = (plane * large[2] + row) * large[3] + column;
      sums.add(backward ? under : at, x.numbers()[backward ? at : under] * w.numbers()[plane % channels * 9 + i % 9]);
    }
    return std::move(sums).finish();
  }));
}

// An epilogue writes only temporaries, so the copy to the output must stay apart from it.
void expect_stored_first(Trial& t, const std::string& name, Tensor tensor) {
  tensor.value = exact(tensor.value);
  t.expect_output(name, tensor);
}

Tensor per_channel(Trial& t, const std::string& key, int64_t channels) {
  return reshaped(t.state(key, {channels}), {1, channels, 1, 1});
}

// Moments of a product, of which a later op needs the result too. The product is not of the input itself, so that the
// statistics do not come from the narrow side.
void statistics(Trial& t, const Tensor& y) {
  const Tensor doubled = mapped(t, y.value * 2, {y}, [](double a, double, double) { return 2 * a; });
  const Moments m = moments(doubled.value, kAllButChannels);
  const Tensor mean = reduced(t, m.mean, doubled, Reduction::kMean);
  t.expect_output("mean", mean);
  t.expect_output("variance", reduced(t, m.variance, doubled, Reduction::kVariance));
  t.expect_output("y", subtracted(t, y, mean));
}

void residual(Trial& t, const Tensor& y) {
  const Tensor scaled = multiplied(t, y, per_channel(t, "scale", y.shape()[1]));
  expect_stored_first(t, "y", rectified(t, added(t, scaled, t.image(y.shape()))));
}

void stores_and_sums(Trial& t, const Tensor& y) {
  const Tensor g = multiplied(t, added(t, y, t.image(y.shape())), t.image(y.shape()));
  t.expect_output("sum", reduced(t, sum(g.value, kAllButChannels), g, Reduction::kSum));
  const Tensor other = multiplied(t, y, t.image(y.shape()));
  t.expect_output("other sum", reduced(t, sum(other.value, kAllButChannels), other, Reduction::kSum));
  expect_stored_first(t, "g", g);
}

void gated_sums(Trial& t, const Tensor& y) {
  const Tensor gated = added(t, y, t.image({y.shape()[0], y.shape()[1], 1, 1}));
  t.expect_output("sum", reduced(t, sum(gated.value, kAllButChannels), gated, Reduction::kSum));
}

void sums_of_images(Trial& t, const Tensor& y) {
  const Tensor terms = multiplied(t, y, t.image(y.shape()));
  t.expect_output("sums", reduced(t, sum(terms.value, {2, 3}), terms, Reduction::kSum));
}

void channels_of_a_wider_tensor(Trial& t, const Tensor& y) {
  const int64_t channels = y.shape()[1];
  expect_stored_first(t, "y", added(t, y, sliced(t, t.image(y.shape().with(1, channels + 11)), 1, 3, channels + 3)));
}

using Epilogue = void (*)(Trial&, const Tensor&);

Case fused(const std::string& why, Epilogue epilogue, const Shape& x, int64_t channels, bool backward,
           int64_t more_terms = 0) {
  return {fmt::format("{}, {} to {}{}", why, x.to_string(), channels, backward ? " backward" : ""), [=](Trial& t) {
            const Tensor y = pixel_product(t, t.image(x), channels, backward);
            epilogue(t, more_terms == 0
                            ? y
                            : added(t, y, pixel_product(t, t.image(x.with(1, more_terms)), channels, backward)));
          }};
}

Case fused_depthwise(const std::string& why, Epilogue epilogue, const Shape& x, int64_t stride, int64_t pad,
                     bool backward) {
  return {fmt::format("depthwise {}, {} at stride {}{}", why, x.to_string(), stride, backward ? " backward" : ""),
          [=](Trial& t) { epilogue(t, depthwise(t, t.image(x), stride, pad, backward)); }};
}

}  // namespace

std::vector<Case> fusion_cases() {
  std::vector<Case> cases;
  for (const bool backward : {false, true}) {
    const std::vector<Case> more{
        fused("statistics", statistics, {3, 64, 9, 11}, 64, backward),
        fused("statistics, less than a tile", statistics, {1, 8, 3, 5}, 8, backward),
        fused("statistics, more chunks than slots", statistics, {2, 600, 9, 8}, 24, backward),
        fused("residual, on two blocks of channels", residual, {2, 24, 10, 13}, 144, backward),
        fused("residual, weights that do not stay", residual, {1, 520, 5, 29}, 128, backward),
        fused("sums, many tiles a block", stores_and_sums, {9, 8, 31, 37}, 96, backward),
        fused("sums, on many blocks of channels", stores_and_sums, {2, 8, 7, 11}, 1032, backward),
        fused("a number for each image", gated_sums, {5, 16, 13, 12}, 40, backward),
        fused("a sum for each image", sums_of_images, {3, 16, 21, 19}, 48, backward),
        fused("an operand out of line", channels_of_a_wider_tensor, {2, 32, 7, 11}, 32, backward),
        fused("two products", residual, {2, 72, 9, 9}, 32, backward, 24),
        fused_depthwise("statistics", statistics, {3, 144, 9, 7}, 1, 1, backward),
        fused_depthwise("statistics, no padding", statistics, {2, 8, 12, 11}, 2, 0, backward),
        fused_depthwise("sums, uneven blocks of channels", stores_and_sums, {2, 88, 7, 10}, 2, 1, backward),
        fused_depthwise("residual, padded by 2", residual, {1, 32, 6, 5}, 1, 2, backward)};
    cases.insert(cases.end(), more.begin(), more.end());
  }
  return cases;
}

}  // namespace cortado::op_table
