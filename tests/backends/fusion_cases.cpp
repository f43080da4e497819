#include <fmt/core.h>

#include "backends/convolution_reference.h"

namespace cortado::op_table {
namespace {

std::vector<int> all_but_channels(const Tensor& y) {
  std::vector<int> axes{0};
  for (int axis = 2; axis < y.shape().rank(); ++axis) axes.push_back(axis);
  return axes;
}

// With `backward`, x takes the place of dy.
Tensor pixel_product(Trial& t, const Tensor& x, int64_t channels, bool backward) {
  const int64_t terms = x.shape()[1];
  const Tensor w = t.image(backward ? Shape{terms, channels, 1, 1} : Shape{channels, terms, 1, 1}, between(-0.5, 0.5));
  return backward ? data_gradient_of(t, {x.shape().with(1, channels), w.shape()}, x, w)
                  : convolved(t, {x.shape(), w.shape()}, x, w);
}

// With `backward`, x takes the place of dy, and the result is as large as it can be.
Tensor depthwise(Trial& t, const Tensor& x, int64_t stride, int64_t pad, bool backward) {
  const int64_t channels = x.shape()[1];
  const Tensor w = t.image({channels, 1, 3, 3}, between(-1, 1));
  Convolution c{x.shape(), w.shape(), {stride}, {pad}, {}, channels};
  if (!backward) return convolved(t, c, x, w);
  for (const int axis : {2, 3}) c.x = c.x.with(axis, c.x[axis] * stride + 2 - 2 * pad);
  return data_gradient_of(t, c, x, w);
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
  const Moments m = moments(doubled.value, all_but_channels(y));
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
  t.expect_output("sum", reduced(t, sum(g.value, all_but_channels(y)), g, Reduction::kSum));
  const Tensor other = multiplied(t, y, t.image(y.shape()));
  t.expect_output("other sum", reduced(t, sum(other.value, all_but_channels(y)), other, Reduction::kSum));
  expect_stored_first(t, "g", g);
}

void gated_sums(Trial& t, const Tensor& y) {
  const Tensor gated = added(t, y, t.image({y.shape()[0], y.shape()[1], 1, 1}));
  t.expect_output("sum", reduced(t, sum(gated.value, all_but_channels(y)), gated, Reduction::kSum));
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

// x may be some channels of a wider tensor, as in DenseNet. A later op needs it too.
Case with_prologue(const std::string& why, Epilogue epilogue, const Shape& x, int64_t more_channels, int64_t channels) {
  return {fmt::format("prologue, {}, {} to {}", why, x.to_string(), channels), [=](Trial& t) {
            const Tensor whole = t.image(x.with(1, x[1] + more_channels));
            const Tensor source = sliced(t, whole, 1, more_channels, x[1] + more_channels);
            const Tensor scale = reshaped(t.state("factors", {x[1]}, cycle({1, -2, 0.5, 0, 2})), {1, x[1], 1, 1});
            const Tensor shift = reshaped(t.state("offsets", {x[1]}, cycle({1, 0, -1})), {1, x[1], 1, 1});
            const Tensor active = rectified(t, added(t, multiplied(t, source, scale), shift));
            epilogue(t, pixel_product(t, active, channels, false));
            t.expect_output("later", pixel_product(t, whole, 8, false));
            t.wanted_kernel = "fused prologue";
          }};
}

Case fused_depthwise(const std::string& why, Epilogue epilogue, const Shape& x, int64_t stride, int64_t pad,
                     bool backward) {
  return {fmt::format("depthwise {}, {} at stride {}{}", why, x.to_string(), stride, backward ? " backward" : ""),
          [=](Trial& t) { epilogue(t, depthwise(t, t.image(x), stride, pad, backward)); }};
}

Case fused_halo(const std::string& why, Epilogue epilogue, const Convolution& c, bool backward) {
  return {fmt::format("halo {}, {} * {}{}", why, c.x.to_string(), c.weights.to_string(), backward ? " backward" : ""),
          [=](Trial& t) {
            const Tensor w = t.image(c.weights, between(-0.25, 0.25)), y = convolved(t, c, t.image(c.x), w);
            epilogue(t, backward ? data_gradient_of(t, c, t.image(y.shape()), w) : y);
          }};
}

}  // namespace

std::vector<Case> halo_fusion_cases() {
  std::vector<Case> cases;
  for (const bool backward : {false, true}) {
    const std::vector<Case> more{
        fused_halo("statistics", statistics, {{3, 64, 9, 11}, {64, 64, 3, 3}, {1}, {1}}, backward),
        fused_halo("statistics, on tall tiles", statistics, {{140, 8, 29, 9}, {8, 8, 2, 2}}, backward),
        fused_halo("sums, on blocks that are part empty", stores_and_sums, {{2, 72, 6, 9}, {136, 72, 3, 3}}, backward),
        fused_halo("sums, many tiles a block", stores_and_sums, {{601, 8, 3, 4}, {24, 8, 3, 3}, {1}, {1}}, backward),
        fused_halo("residual, 7x7", residual, {{1, 40, 10, 9}, {24, 40, 7, 7}, {1}, {3}}, backward),
        fused_halo("residual, dilated", residual, {{2, 16, 19, 21}, {16, 16, 3, 3}, {1}, {2}, {2}}, backward),
        fused_halo("an operand out of line, in groups", channels_of_a_wider_tensor,
                   {{2, 160, 5, 9}, {160, 4, 3, 3}, {1}, {1}, {}, 40}, backward),
        fused_halo("statistics, on lines", statistics, {{9, 16, 29}, {24, 16, 5}, {1}, {2}}, backward),
        fused_halo("sums, on lines with a wide dilation", stores_and_sums, {{2, 16, 112}, {24, 16, 3}, {1}, {32}, {32}},
                   backward),
        fused_halo("sums, along the planes", stores_and_sums, {{2, 16, 7, 3, 5}, {8, 16, 3, 1, 1}, {1}, {1, 0, 0}},
                   backward),
        fused_halo("statistics, on stacks of planes", statistics, {{2, 32, 5, 4, 9}, {16, 32, 3, 3, 3}, {1}, {1}},
                   backward)};
    cases.insert(cases.end(), more.begin(), more.end());
  }
  return cases;
}

std::vector<Case> prologue_cases() {
  return {with_prologue("one chunk, part empty", statistics, {3, 24, 9, 11}, 0, 16),
          with_prologue("more chunks than slots", statistics, {2, 792, 9, 8}, 0, 24),
          with_prologue("many tiles a block", stores_and_sums, {19, 16, 31, 37}, 0, 8),
          with_prologue("a slice, on two blocks of channels", residual, {2, 136, 10, 13}, 16, 144),
          with_prologue("a sum for each image", sums_of_images, {3, 72, 21, 19}, 8, 48)};
}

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
