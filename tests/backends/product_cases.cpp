#include <fmt/ranges.h>

#include <cmath>

#include "backends/convolution_trials.h"
#include "base/random.h"

namespace cortado::op_table {
namespace {

Tensor product(Trial& t, const Tensor& a, const Tensor& b) {
  const Value value = matmul(a.value, b.value);
  return as_product(t, t.derive(value, {}, [&] {
    const int64_t m = a.shape()[-2], k = a.shape()[-1], n = b.shape()[-1], count = value.shape().count();
    Sums sums(count);
    for (int64_t i = 0; i < count; ++i) {
      const double *row = &a.numbers()[i / n * k], *column = &b.numbers()[i / (m * n) * k * n + i % n];
      for (int64_t j = 0; j < k; ++j) sums.add(i, row[j] * column[j * n]);
    }
    return std::move(sums).finish();
  }));
}

Case matrices(const std::string& why, int64_t m, int64_t k, int64_t n) {
  return {why, [=](Trial& t) {
            const Tensor a = t.matrix({m, k}), a_turned = permuted(t, t.matrix({k, m}), {1, 0});
            const Tensor b = t.matrix({k, n}), b_turned = permuted(t, t.matrix({n, k}), {1, 0});
            t.expect("a b", product(t, a, b));
            t.expect("a' b", product(t, a_turned, b));
            t.expect("a b'", product(t, a, b_turned));
            t.expect("a' b'", product(t, a_turned, b_turned));
          }};
}

void batches(Trial& t) {
  const Tensor a = t.matrix({5, 9, 16}), b = t.matrix({1, 16, 24});
  t.expect("both vary", product(t, a, permuted(t, t.matrix({5, 7, 16}), {0, 2, 1})));
  const Value repeated = broadcast(b.value, {5, 16, 24});
  t.expect("one repeats",
           product(t, a, picked(t, repeated, b, [&] { return broadcast_offsets(b.shape(), repeated.shape()); })));
}

void biased_tokens(Trial& t) {
  const Tensor weights = permuted(t, t.matrix({264, 16}), {1, 0}), bias = t.state("bias", {264});
  const Tensor y = added(t, reshaped(product(t, t.matrix({2000, 16}), weights), {4, 500, 264}), bias);
  // Only a reader that is no Map leaves the sum on its own.
  const Tensor ends = product(t, reshaped(y, {2000, 264}),
                              t.matrix({264, 8}, [](double, int64_t i) { return i / 8 == i % 8 * 37 ? 1 : 0; }));
  const auto with_inherited_scales = [&] {
    Reference reference = *ends.reference;
    for (size_t i = 0; i < reference.scales.size(); ++i)
      reference.scales[i] += y.reference->scales[i / 8 * 264 + i % 8 * 37];
    return reference;
  };
  t.expect_output("some columns", t.derive(ends.value, {y, ends}, with_inherited_scales));
}

void parts_of_matrices(Trial& t) {
  t.expect("y", product(t, sliced(t, t.matrix({12, 40}), 1, 3, 20), sliced(t, t.matrix({17, 33}), 1, 8, 24)));
}

// Numbers that need all of float32's digits, so that tf32 in its place would show.
double fine(double uniform, int64_t /*index*/) { return uniform * 2 - 1; }

void full_precision_matrices(Trial& t) {
  t.expect("y", product(t, t.input({{32, 64}}, fine), t.input({{64, 48}}, fine)));
}

// The last image is all NaN, so that no algorithm may spread it further than the plain one does.
Case with_nan(const std::string& why, const Convolution& c) {
  return {why, [=](Trial& t) {
            const Filler spoilt = [=](double uniform, int64_t index) {
              return index >= c.x.count() - c.x.count(1, 4) ? NAN : between(-2, 2)(uniform, index);
            };
            const Filler some_infinite = cycle({1, INFINITY, -0.5, -INFINITY, NAN, 0, 2});
            const Tensor bias = reshaped(t.state("bias", {c.weights[0]}, some_infinite), {1, c.weights[0], 1, 1});
            t.expect_output("y",
                            rectified(t, added(t, convolved(t, c, t.image(c.x, spoilt), t.image(c.weights)), bias)));
          }};
}

void full_precision_convolution(Trial& t) {
  const Convolution c = {{2, 16, 6, 6}, {16, 16, 3, 3}};
  t.expect("y",
           convolved(t, c, t.input({c.x, DType::kF32, true}, fine), t.input({c.weights, DType::kF32, true}, fine)));
}

}  // namespace

std::vector<Case> matmul_cases() {
  return {matrices("whole vectors", 40, 64, 72),
          matrices("odd sizes", 13, 37, 21),
          matrices("few rows", 5, 300, 131),
          matrices("short sums", 70, 6, 150),
          matrices("one row", 1, 24, 10),
          matrices("one column", 9, 16, 1),
          matrices("outer product", 7, 1, 12),
          {"a long sum of odd sizes, which a GPU pads",
           [](Trial& t) {
             const Tensor a = t.matrix({17, 4099}), b = t.matrix({4099, 19});
             t.expect_output("a b", product(t, a, b));
             t.expect_output("b' a'", product(t, permuted(t, b, {1, 0}), permuted(t, a, {1, 0})));
           }},
          {"few classes, which a GPU pads too",
           [](Trial& t) {
             const Tensor x = t.matrix({1032, 1024}), dy = t.matrix({1032, 3}), w = t.matrix({3, 1024});
             t.expect_output("y", product(t, x, permuted(t, w, {1, 0})));
             t.expect_output("dx", product(t, dy, w));
             t.expect_output("dw", product(t, permuted(t, dy, {1, 0}), x));
           }},
          {"a bias for tokens, which a GPU leaves to the product in 16 bits", biased_tokens},
          {"batches", batches},
          {"parts of wider matrices", parts_of_matrices},
          {"full precision", full_precision_matrices}};
}

// A convolution is the shapes of x and the weights, then stride, pad, dilation and groups.
std::vector<Case> convolution_cases() {
  return {directions("3x3, tuned", {{2, 16, 9, 8}, {24, 16, 3, 3}, {1}, {1}}, true),
          directions("3x3 on many tiles", {{3, 32, 15, 14}, {40, 32, 3, 3}, {1}, {1}}),
          directions("5x5 on many tiles, in groups", {{3, 64, 7, 6}, {64, 32, 5, 5}, {1}, {2, 3}, {}, 2}),
          directions("1x1", {{3, 40, 5, 5}, {32, 40, 1, 1}}),
          directions("1x1 on many channels", {{3, 288, 9, 7}, {96, 288, 1, 1}}),
          directions("1x1 on many filters", {{1, 160, 5, 5}, {544, 160, 1, 1}}),
          directions("1x1 at stride 2", {{2, 16, 7, 8}, {24, 16, 1, 1}, {2}}),
          directions("1x1 at stride 2, less than a vector deep", {{4, 4, 16, 16}, {8, 4, 1, 1}, {2}}),
          directions("3x3 at stride 2", {{2, 16, 10, 9}, {16, 16, 3, 3}, {2}, {1}}),
          directions("LeNet's channels", {{2, 20, 7, 6}, {50, 20, 5, 5}}),
          directions("a first layer on gray", {{3, 1, 12, 13}, {20, 1, 5, 5}}),
          directions("many large filters on a small gray image", {{1, 1, 29, 28}, {56, 1, 11, 11}, {1}, {5}}),
          directions("a strided first layer", {{2, 3, 19, 18}, {16, 3, 7, 7}, {2}, {3}}),
          directions("few channels at a stride that leaves gaps and an edge",
                     {{9, 3, 12, 15}, {8, 3, 2, 5}, {3, 4}, {1, 0}}),
          directions("a stride that folds into many channels", {{2, 3, 27, 30}, {16, 3, 11, 11}, {8}, {2}}),
          directions("groups", {{2, 16, 6, 7}, {24, 8, 3, 3}, {1}, {1}, {}, 2}),
          directions("two filters a channel", {{2, 5, 6, 6}, {10, 1, 3, 3}, {1}, {1}, {}, 5}),
          directions("dilated, nothing square", {{2, 8, 11, 12}, {8, 8, 3, 2}, {1, 3}, {2, 0}, {2, 3}}),
          directions("more padding than kernel", {{1, 8, 4, 5}, {8, 8, 2, 2}, {1}, {3}}),
          directions("windows side by side in three axes", {{2, 6, 4, 5, 9}, {8, 6, 2, 2, 3}, {2, 2, 3}}),
          directions("a filter as large as the image", {{3, 6, 4, 5}, {10, 6, 4, 5}, {2}}),
          with_bias("the same with a bias, in three axes", {{5, 8, 2, 3, 2}, {16, 8, 2, 3, 2}}, true),
          directions("a wide dilation that divides nothing", {{2, 8, 41}, {8, 8, 3}, {1}, {9}, {9}}),
          directions("one axis", {{2, 8, 21}, {6, 8, 4}, {2}, {1}}),
          directions("three axes", {{2, 4, 5, 4, 6}, {8, 4, 3, 2, 3}, {1, 1, 2}, {1, 0, 1}}),
          directions("a strided first layer in three axes", {{2, 3, 4, 9, 8}, {8, 3, 3, 5, 4}, {1, 2, 2}, {1, 2, 1}}),
          directions("a strided first layer in one axis", {{2, 1, 41}, {8, 1, 9}, {4}, {3}}),
          directions("four axes", {{2, 4, 3, 4, 3, 5}, {6, 2, 2, 2, 1, 3}, {1, 2, 1, 2}, {1}, {}, 2}),
          with_bias("bias and ReLU", {{2, 16, 7, 7}, {32, 16, 3, 3}, {1}, {1}}, true),
          with_bias("bias and ReLU on many tiles, odd channels", {{67, 33, 5, 4}, {35, 33, 3, 3}}, true),
          with_bias("bias, odd channels", {{2, 5, 7, 7}, {11, 5, 3, 3}}, false),
          with_bias("bias and ReLU in groups", {{2, 16, 5, 5}, {16, 8, 1, 1}, {}, {}, {}, 2}, true),
          {"full precision", full_precision_convolution}};
}

// Only the last terms are not zero, so that rounding cannot hide their loss. The lengths are just above multiples of
// many numbers of parts, each of whole tiles.
std::vector<Case> long_sum_cases() {
  std::vector<Case> cases;
  for (const Shape& pixels : {Shape{8, 1, 55, 55}, Shape{2, 1, 1, 7393}, Shape{1, 1, 1, 67593}, Shape{3, 1, 1, 5633}}) {
    cases.push_back(
        {"over " + pixels.to_string(), [=](Trial& t) {
           const int64_t terms = pixels.count(), places = pixels.count(2, 4);
           const auto if_last = [=](int64_t term, double uniform) {
             return term >= terms - 40 ? between(1, 2)(uniform, term) : 0;
           };
           const Tensor a = t.matrix({terms, 64}, [=](double uniform, int64_t i) { return if_last(i / 64, uniform); });
           t.expect("a' b", product(t, permuted(t, a, {1, 0}), t.matrix({terms, 16})));
           const Tensor dy = t.image(pixels.with(1, 64), [=](double uniform, int64_t i) {
             return if_last(i / (64 * places) * places + i % places, uniform);
           });
           const Convolution c{pixels.with(1, 16), {64, 16, 1, 1}};
           t.expect("dw", weight_gradient_of(t, c, t.image(c.x), dy));
         }});
  }
  return cases;
}

std::vector<Case> nan_cases() {
  const auto spoilt_products = [](Trial& t) {
    const Filler one_row = [](double uniform, int64_t index) {
      return index == 70 ? NAN : between(-2, 2)(uniform, index);
    };
    t.expect("y", product(t, t.matrix({16, 32}, one_row), t.matrix({32, 24})));
  };
  return {{"a matrix product", spoilt_products},
          with_nan("depthwise", {{2, 16, 7, 7}, {16, 1, 3, 3}, {1}, {1}, {}, 16}),
          with_nan("many tiles, as Winograd's algorithm takes them", {{3, 32, 15, 14}, {40, 32, 3, 3}, {1}, {1}}),
          with_nan("3x3", {{3, 32, 12, 12}, {64, 32, 3, 3}, {1}, {1}}),
          with_nan("1x1", {{2, 64, 7, 7}, {32, 64, 1, 1}}),
          with_nan("5x5 at stride 2, odd channels", {{2, 5, 9, 9}, {11, 5, 5, 5}, {2}})};
}

// These can run on the halo kernels of Hopper, unless forward at stride 2.
std::vector<Case> halo_cases() {
  return {directions("one block of channels", {{2, 64, 9, 11}, {64, 64, 3, 3}, {1}, {1}}),
          directions("few filters, on two blocks of channels", {{1, 128, 5, 9}, {32, 128, 3, 3}, {1}, {1}}),
          directions("channels that leave blocks part empty", {{3, 40, 6, 5}, {72, 40, 3, 3}}),
          directions("7x7, in three bands", {{1, 32, 10, 9}, {24, 32, 7, 7}, {1}, {3}}),
          directions("5x5, in two bands", {{2, 16, 7, 12}, {48, 16, 5, 5}, {1}, {2, 1}}),
          directions("an even filter", {{2, 16, 8, 13}, {16, 16, 4, 4}}),
          directions("one column", {{2, 16, 9, 8}, {24, 16, 3, 1}}),
          directions("one row", {{2, 8, 4, 17}, {16, 8, 1, 7}, {1}, {0, 3}}),
          directions("the largest filter", {{1, 32, 12, 11}, {8, 32, 11, 11}, {1}, {5}}),
          directions("tall tiles", {{90, 8, 32, 9}, {8, 8, 2, 2}, {1}, {1}}),
          directions("more tiles than the rings have slots", {{1101, 8, 2, 3}, {8, 8, 3, 3}, {1}, {1}}),
          directions("narrow groups, on two and a half blocks", {{2, 160, 5, 9}, {160, 4, 3, 3}, {1}, {1}, {}, 40}),
          directions("groups on less than a block", {{2, 24, 5, 9}, {24, 8, 3, 2}, {1}, {1}, {}, 3}),
          directions("groups that blocks cut through", {{1, 216, 5, 6}, {216, 24, 3, 3}, {1}, {1}, {}, 9}),
          directions("groups that start within vectors, and widen", {{1, 120, 4, 9}, {200, 6, 3, 3}, {1}, {1}, {}, 20}),
          directions("groups that are wider than a block", {{1, 720, 3, 4}, {648, 80, 2, 2}, {1}, {1}, {}, 9}),
          directions("stride 2", {{2, 16, 9, 18}, {24, 16, 3, 3}, {2}, {1}}),
          directions("stride 2 in groups, leaving an edge", {{2, 128, 8, 6}, {128, 8, 3, 3}, {2}, {}, {}, 16}),
          directions("stride 2 along one axis", {{2, 8, 7, 11}, {16, 8, 4, 5}, {1, 2}, {1, 3}}),
          directions("stride 2, as wide as the filter", {{2, 16, 6, 10}, {8, 16, 2, 2}, {2}}),
          with_bias("bias and ReLU, on two blocks of filters", {{3, 8, 5, 7}, {80, 8, 3, 3}, {1}, {1}}, true),
          with_bias("bias alone", {{1, 24, 5, 7}, {16, 24, 3, 3}}, false)};
}

// So can these.
std::vector<Case> halo_volume_cases() {
  return {
      directions("three axes", {{2, 40, 3, 5, 9}, {72, 40, 3, 3, 3}, {1}, {1}}),
      directions("two planes in a stack, and one left over", {{2, 32, 5, 4, 9}, {24, 32, 5, 3, 5}, {1}, {2, 1, 2}}),
      directions("four planes in a stack", {{1, 16, 7, 9, 5}, {8, 16, 3, 3, 2}}),
      directions("a filter along the planes only", {{2, 16, 6, 3, 5}, {48, 16, 3, 1, 1}, {1}, {1, 0, 0}}),
      directions("three axes, in groups and at stride 2", {{1, 16, 3, 7, 6}, {16, 4, 2, 3, 3}, {1, 2, 2}, {1}, {}, 4}),
      directions("lines as the rows of an image", {{9, 16, 29}, {24, 16, 5}, {1}, {2}}),
      directions("the same, dilated and in groups", {{3, 32, 40}, {16, 16, 3}, {1}, {1}, {3}, 2}),
      directions("one row at stride 2", {{2, 16, 3, 22}, {8, 16, 1, 8}, {1, 2}, {0, 3}}),
      directions("the planes only, and padded rows", {{2, 16, 7, 3, 5}, {8, 16, 4, 1, 1}, {1}, {1, 1, 0}}),
      directions("dilated", {{2, 16, 19, 21}, {24, 16, 3, 3}, {1}, {2}, {2}}),
      directions("dilated unevenly, and further than the padding",
                 {{1, 24, 21, 13}, {72, 24, 3, 5}, {1}, {1, 4}, {8, 3}}),
      directions("dilated in three axes", {{1, 16, 6, 5, 7}, {16, 16, 3, 3, 3}, {1}, {2}, {2}}),
      with_bias("bias and ReLU on a stack", {{1, 8, 5, 4, 7}, {24, 8, 3, 3, 3}, {1}, {1}}, true)};
}

// A GPU runs these as convolutions of another shape, which the halo kernels take.
std::vector<Case> restated_cases() {
  return {directions("a dilation as the width", {{2, 16, 96}, {24, 16, 3}, {1}, {16}, {16}}),
          directions("a part of it, and a longer result", {{3, 8, 60}, {16, 8, 2}, {1}, {24}, {24}}),
          directions("a wide dilation along the rows", {{2, 16, 36, 5}, {8, 16, 3, 1}, {1}, {12, 0}, {12, 1}}),
          directions("and along the columns", {{2, 8, 3, 64}, {16, 8, 1, 3}, {1}, {0, 0}, {1, 16}}),
          directions("windows side by side", {{2, 12, 7, 10}, {16, 12, 3, 2}, {1, 2}, {1, 0}}),
          directions("a filter as wide as the image", {{9, 2, 14, 12}, {16, 2, 3, 12}, {1}, {1, 0}}),
          directions("the same in three axes, dilated",
                     {{3, 4, 11, 2, 3}, {8, 4, 3, 2, 3}, {1, 2, 1}, {2, 0, 0}, {2, 1, 1}}),
          with_bias("bias and ReLU", {{5, 8, 36}, {24, 8, 3}, {1}, {9}, {9}}, true)};
}

// A GPU can run these as im2col and products. The last two need several parts.
std::vector<Case> column_product_cases() {
  return {directions("one axis", {{2, 8, 37}, {5, 8, 4}, {3}, {2}}),
          directions("a wide dilation", {{2, 16, 15, 14}, {24, 16, 3, 3}, {1}, {12}, {12}}),
          with_bias("bias and ReLU", {{3, 8, 5, 7}, {16, 8, 3, 2}, {2, 1}, {1}}, true),
          directions("three axes", {{2, 8, 9, 10, 11}, {3, 8, 5, 5, 5}, {1}, {2}}),
          directions("three axes at strides", {{3, 8, 5, 9, 8}, {16, 8, 2, 3, 4}, {2, 2, 3}, {0, 1, 1}}),
          directions("a large filter at a stride", {{3, 8, 61, 47}, {2, 8, 13, 13}, {2}, {6}})};
}

// On the halo kernels, their rows can share products.
std::vector<Case> stacked_row_cases() {
  return {directions("two rows and four", {{9, 16, 11, 13}, {32, 16, 3, 3}, {1}, {1}}),
          directions("an even filter, on two tiles of images", {{35, 8, 7, 9}, {24, 8, 4, 4}}),
          directions("stride 2", {{8, 8, 14, 10}, {16, 8, 5, 3}, {2}, {2, 1}}),
          with_bias("bias and ReLU, dilated columns", {{3, 24, 6, 12}, {8, 24, 3, 3}, {1}, {1, 2}, {1, 2}}, true)};
}

// On Hopper, several blocks can share each of their sums.
std::vector<Case> split_sum_cases() {
  return {forward_and_data_gradient("three axes, in uneven shares", {{1, 40, 4, 5, 9}, {72, 40, 3, 3, 3}, {1}, {1}}),
          forward_and_data_gradient("a stack of planes, dilated",
                                    {{1, 16, 7, 6, 5}, {24, 16, 5, 3, 3}, {1}, {2}, {1, 2, 2}}),
          forward_and_data_gradient("a tall image", {{1, 72, 50, 6}, {72, 72, 5, 1}, {1}, {2, 0}}),
          with_bias("bias and ReLU", {{1, 128, 9, 11}, {40, 128, 3, 3}, {1}, {1}}, true)};
}

// On Hopper, their weight gradients in tf32 can run tap by tap.
std::vector<Case> outer_product_cases() {
  return {weight_gradient_only("1x1", {{3, 96, 7, 5}, {160, 96, 1, 1}}),
          weight_gradient_only("1x1 at stride 2, on two blocks of x", {{2, 288, 7, 10}, {96, 288, 1, 1}, {2}}),
          weight_gradient_only("3x3 at stride 2", {{3, 96, 8, 7}, {288, 96, 3, 3}, {2}, {1}}),
          weight_gradient_only("a wide dilation", {{1, 96, 15, 14}, {96, 96, 3, 3}, {1}, {12}, {12}}),
          weight_gradient_only("taps that miss the image", {{33, 128, 3, 2}, {96, 128, 3, 3}, {1}, {9}, {9}}),
          weight_gradient_only("one axis, at stride 3", {{2, 96, 70}, {96, 96, 5}, {3}, {1}})};
}

Case random_convolution_case(uint64_t seed) {
  uint64_t draws = 0;
  const auto pick = [&](const std::vector<int64_t>& choices) {
    return choices[Random(seed).below(draws++, choices.size())];
  };
  const std::vector<int64_t> channels = {1, 1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 32};
  Convolution c{.groups = pick({1, 1, 1, 1, 1, 2, 3, 9, 16})};
  const int64_t depth = c.groups > 3 ? 1 : pick(channels), filters = c.groups > 3 ? pick({1, 1, 2}) : pick(channels);
  std::vector<int64_t> x = {pick({1, 2, 3, 5}), c.groups * depth}, weights = {c.groups * filters, depth};
  const int64_t axes = pick({1, 2, 2, 2, 2, 2, 2, 3});
  const bool is_square = pick({0, 1, 1}) == 1;
  for (int axis = 0; axis < axes; ++axis) {
    const bool repeats = is_square && axis > 0;
    const int64_t kernel = repeats ? weights.back() : pick({1, 1, 1, 2, 3, 3, axes < 3 ? 5 : 1, axes < 3 ? 7 : 3});
    weights.push_back(kernel);
    c.stride.push_back(repeats ? c.stride.back() : pick({1, 1, 2, 2, 3}));
    c.dilation.push_back(repeats ? c.dilation.back() : pick({1, 1, 1, 1, 1, 2}));
    c.pad.push_back(repeats ? c.pad.back() : pick({0, 0, kernel / 2, kernel / 2, 1, kernel}));
    const int64_t least = std::max<int64_t>(c.dilation.back() * (kernel - 1) + 1 - 2 * c.pad.back(), 1);
    x.push_back(least + (axes < 3 ? pick({0, 1, 3, 4, 7, 11, 15}) : pick({0, 1, 3})));
  }
  c.x = Shape(x);
  c.weights = Shape(weights);
  return directions(fmt::format("seed {}, stride {}, pad {}, dilation {}", seed, c.stride, c.pad, c.dilation), c);
}

}  // namespace cortado::op_table
