#include <algorithm>
#include <cmath>

#include "backends/reference.h"

namespace cortado::op_table {
namespace {

// One element of one window. The offsets are row-major.
struct Member {
  int64_t pooled, image;
  int tap;
  double share;
};

std::vector<Member> members_of(const Shape& shape, const PoolingWindow& w) {
  const auto height = static_cast<int>(shape[2]), width = static_cast<int>(shape[3]);
  std::vector<Member> members;
  for (int64_t pooled = 0; pooled < shape[0] * shape[1] * w.out_h * w.out_w; ++pooled) {
    const int top = static_cast<int>(pooled / w.out_w % w.out_h) * w.stride_h - w.pad_h;
    const int left = static_cast<int>(pooled % w.out_w) * w.stride_w - w.pad_w;
    const int area =
        (std::min(top + w.kernel_h, height + w.pad_h) - top) * (std::min(left + w.kernel_w, width + w.pad_w) - left);
    for (int tap = 0; tap < w.kernel_h * w.kernel_w; ++tap) {
      const int y = top + tap / w.kernel_w, x = left + tap % w.kernel_w;
      if (y < 0 || y >= height || x < 0 || x >= width) continue;
      members.push_back({pooled, (pooled / w.out_w / w.out_h * height + y) * width + x, tap, 1.0 / area});
    }
  }
  return members;
}

// The winner of each window that has one, in their order.
std::vector<Member> winners_of(const Tensor& x, const PoolingWindow& w) {
  std::vector<Member> winners;
  for (const Member& member : members_of(x.shape(), w)) {
    if (winners.empty() || winners.back().pooled != member.pooled) winners.push_back(member);
    if (x.numbers()[member.image] > x.numbers()[winners.back().image]) winners.back() = member;
  }
  return winners;
}

template <typename Visit>
Tensor summed(Trial& t, Value value, const std::function<std::vector<Member>()>& members, Visit visit) {
  return t.derive(value, {}, [&] {
    Sums sums(value.shape().count());
    for (const Member& member : members()) visit(sums, member);
    return std::move(sums).finish();
  });
}

void expect_pooling(Trial& t, const Shape& shape, const PoolingWindow& w, bool with_taps) {
  // Few values, so that there are ties, and mostly negative, so that padding with zeros would show.
  const Tensor x = t.image(shape, integers(-9, 2)), dy = t.image({shape[0], shape[1], w.out_h, w.out_w});
  const Numbers &xs = x.numbers(), &dys = dy.numbers();
  const auto all = [&] { return members_of(shape, w); };
  const auto winners = [&] { return winners_of(x, w); };

  const Pooled pooled = max_pool(x.value, w);
  t.expect("max", summed(t, pooled.values, winners, [&](Sums& s, const Member& m) { s.add(m.pooled, xs[m.image]); }));
  t.expect("max gradient", summed(t, max_pool_gradient(dy.value, pooled.taps, shape, w), winners,
                                  [&](Sums& s, const Member& m) { s.add(m.image, dys[m.pooled]); }));
  t.expect("average", summed(t, average_pool(x.value, w), all,
                             [&](Sums& s, const Member& m) { s.add(m.pooled, xs[m.image] * m.share); }));
  t.expect("average gradient", summed(t, average_pool_gradient(dy.value, shape, w), all,
                                      [&](Sums& s, const Member& m) { s.add(m.image, dys[m.pooled] * m.share); }));
  if (!with_taps) return;
  const Value unpooled = scatter_planes(dy.value, max_pool_mask(x.value, w), shape[2], shape[3]);
  t.expect("unpooled", t.derive(unpooled, {}, [&] {
    Reference result{Numbers(shape.count()), Numbers(shape.count())};
    for (const Member& m : winners()) result.numbers[m.image] = dys[m.pooled];
    return result;
  }));
  t.expect("taps", summed(t, pooled.taps, winners, [&](Sums& s, const Member& m) { s.add(m.pooled, m.tap); }));
}

Case pooling(const std::string& why, const Shape& shape, const PoolingWindow& window) {
  return {why + ", " + shape.to_string(), [=](Trial& t) { expect_pooling(t, shape, window, true); }};
}

// Where nothing else reads the taps, a large window is taken in two passes.
Case separable(const std::string& why, const Shape& shape, const PoolingWindow& window) {
  return {why + ", in two passes", [=](Trial& t) { expect_pooling(t, shape, window, false); }};
}

// A fusing target pools before it scales, and the sum of the gradient then reads only the winners.
Case scaled(const std::string& why, const Shape& shape, const PoolingWindow& w) {
  return {why + ", after a factor for each channel", [=](Trial& t) {
            const Numbers factors = {1, -1, 0, 2, -0.5};
            const Tensor input = t.image(shape, integers(-9, 2)), dy = t.image({shape[0], shape[1], w.out_h, w.out_w});
            const Tensor x = mapped(t, exact(input.value) * 2, {input}, [](double a, double, double) { return 2 * a; });
            const Value stored = t.builder.dense(x.value, channels_last(4), t.builder.target().activation_type());
            t.builder.buffer(t.builder.view(stored).buffer).settled = true;
            const Tensor factor = reshaped(t.state("factor", {shape[1]}, cycle(factors)), {1, shape[1], 1, 1});
            const Tensor y = multiplied(t, {stored, x.reference}, factor);
            const Pooled pooled = max_pool(y.value, w);
            const auto winners = [&] { return winners_of(y, w); };
            t.expect_output("max", summed(t, pooled.values, winners,
                                          [&](Sums& s, const Member& m) { s.add(m.pooled, y.numbers()[m.image]); }));
            const Value sums = sum(max_pool_gradient(dy.value, pooled.taps, shape, w) * stored, {0, 2, 3});
            const Tensor expected = summed(t, sums, winners, [&](Sums& s, const Member& m) {
              s.add(m.image / shape.count(2, 4) % shape[1], dy.numbers()[m.pooled] * x.numbers()[m.image]);
            });
            t.expect_output("sums", expected);
            t.wanted_kernel = "sloped pooling";
          }};
}

// Without taps, as in a test net.
void max_of_nan(Trial& t) {
  const PoolingWindow w = {2, 2, 2, 2, 0, 0, 2, 2};
  const Tensor x = t.image({1, 16, 4, 4}, [](double u, int64_t i) { return i % 7 == 0 ? NAN : std::floor(u * 9); });
  const Value y = max_pool(x.value, w).values;
  t.expect("max", t.derive(y, {}, [&] {
    Reference result{Numbers(y.shape().count()), Numbers(y.shape().count())};
    for (const Member& m : members_of(x.shape(), w)) {
      const double challenger = x.numbers()[m.image];
      if (challenger > result.numbers[m.pooled] || std::isnan(challenger)) result.numbers[m.pooled] = challenger;
    }
    return result;
  }));
}

// y, or dx if there is a dy.
Reference normalised(const Tensor& x, const Tensor* dy, const LrnWindow& w) {
  const int64_t channels = x.shape()[1], plane = x.shape().count(2, 4), count = x.shape().count();
  const double a = double{w.alpha} / w.size;
  const Numbers& xs = x.numbers();
  Sums sums(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t channel = i / plane % channels;
    const int64_t first = i - std::min<int64_t>(w.size / 2, channel) * plane;
    const int64_t last = i + std::min<int64_t>(w.size / 2, channels - 1 - channel) * plane;
    double scale = w.k;
    for (int64_t j = first; j <= last; j += plane) scale += a * xs[j] * xs[j];
    const double part = (dy == nullptr ? xs[i] : dy->numbers()[i]) * std::pow(scale, -w.beta);
    sums.add(i, part);
    for (int64_t j = first; dy != nullptr && j <= last; j += plane) {
      sums.add(j, -2 * a * w.beta * xs[j] * xs[i] * part / scale);
    }
  }
  return std::move(sums).finish();
}

Case local_response(const std::string& why, const Shape& shape, const LrnWindow& w = {5, 1.5F, 0.75F, 1}) {
  return {why + ", " + shape.to_string(), [=](Trial& t) {
            const Tensor x = t.image(shape), dy = t.image(shape);
            t.expect("y", t.derive(lrn(x.value, w), {}, [&] { return normalised(x, nullptr, w); }));
            t.expect("dx", t.derive(lrn_gradient(x.value, dy.value, w), {}, [&] { return normalised(x, &dy, w); }));
          }};
}

}  // namespace

// A window is kernel, stride, pad and the size of the result, each as height and width.
std::vector<Case> pooling_cases() {
  return {pooling("2x2/2", {2, 32, 10, 12}, {2, 2, 2, 2, 0, 0, 5, 6}),
          pooling("2x2/2 that overhangs, odd channels", {2, 3, 7, 9}, {2, 2, 2, 2, 0, 0, 4, 5}),
          pooling("2x2/2 that leaves a row out, channels of no whole vectors", {2, 20, 7, 9}, {2, 2, 2, 2, 0, 0, 3, 4}),
          pooling("2x2/2 padded", {1, 16, 5, 6}, {2, 2, 2, 2, 1, 1, 3, 4}),
          pooling("3x3/2 that overhangs", {2, 24, 12, 13}, {3, 3, 2, 2, 0, 0, 6, 6}),
          pooling("3x3/2 padded", {2, 16, 9, 10}, {3, 3, 2, 2, 1, 1, 5, 6}),
          pooling("3x3/2 padded by 2", {1, 16, 6, 7}, {3, 3, 2, 2, 2, 2, 4, 5}),
          pooling("3x3/2, odd channels", {2, 5, 9, 8}, {3, 3, 2, 2, 0, 0, 4, 4}),
          pooling("3x3/1 padded", {2, 16, 7, 9}, {3, 3, 1, 1, 1, 1, 7, 9}),
          pooling("3x3/1", {1, 16, 7, 6}, {3, 3, 1, 1, 0, 0, 5, 4}),
          pooling("not square", {2, 16, 9, 11}, {2, 5, 1, 3, 1, 2, 10, 5}),
          pooling("gaps between windows, the last one empty", {1, 16, 8, 7}, {2, 2, 4, 3, 0, 0, 3, 3}),
          pooling("5x5/1 padded, pairs of channels", {2, 6, 9, 7}, {5, 5, 1, 1, 2, 2, 9, 7}),
          pooling("7x7/2 that overhangs, half vectors", {2, 12, 18, 10}, {7, 7, 2, 2, 0, 0, 7, 3}),
          pooling("larger than the image", {1, 16, 6, 5}, {13, 13, 1, 1, 6, 6, 6, 5}),
          pooling("1x1/2", {2, 16, 19, 8}, {1, 1, 2, 2, 0, 0, 10, 4}),
          pooling("a column at a stride", {2, 16, 23, 3}, {6, 1, 2, 1, 2, 0, 12, 3}),
          pooling("rows that do not overlap", {2, 12, 3, 20}, {1, 6, 1, 7, 0, 0, 3, 3}),
          pooling("global", {3, 40, 7, 7}, {7, 7, 1, 1, 0, 0, 1, 1}),
          pooling("256 taps", {1, 16, 16, 17}, {16, 16, 1, 1, 0, 0, 1, 2}),
          pooling("more than 256 taps", {1, 8, 18, 17}, {17, 17, 1, 1, 0, 0, 2, 1}),
          separable("5x7/1 padded", {2, 16, 9, 10}, {5, 7, 1, 1, 2, 3, 9, 10}),
          separable("7x7/2 that overhangs, odd channels", {2, 5, 18, 16}, {7, 7, 2, 2, 1, 0, 8, 6}),
          separable("more than 256 taps", {1, 8, 40, 35}, {20, 17, 20, 17, 0, 0, 2, 3}),
          {"NaN passes", max_of_nan}};
}

std::vector<Case> sloped_pooling_cases() {
  return {scaled("2x2/2", {2, 16, 10, 12}, {2, 2, 2, 2, 0, 0, 5, 6}),
          scaled("3x3/2 padded", {2, 24, 9, 10}, {3, 3, 2, 2, 1, 1, 5, 6}),
          scaled("4x3/2 that overhangs", {1, 8, 13, 8}, {4, 3, 2, 2, 1, 0, 7, 4})};
}

std::vector<Case> lrn_cases() {
  return {local_response("several vectors, an odd number of pixels", {3, 96, 5, 3}),
          local_response("one vector", {2, 4, 9, 8}),
          local_response("half vectors", {2, 20, 3, 4}, {5, 0.5F, 1.25F, 2}),
          local_response("fewer channels than the window", {2, 3, 6, 7}),
          local_response("odd channels", {2, 17, 3, 3}),
          local_response("a window of 3", {2, 16, 4, 4}, {3, 1, 0.5F, 1}),
          local_response("AlexNet's constants", {1, 64, 4, 4}, {5, 1e-4F, 0.75F, 1})};
}

}  // namespace cortado::op_table
