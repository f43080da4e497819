#include "sweep/problem.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "base/random.h"
#include "cortado/error.h"
#include "formats/prototxt/prototxt.h"
#include "ir/builder.h"
#include "ir/convolution_operands.h"
#include "net/net.h"
#include "proto/caffe.pb.h"

namespace cortado::sweep {
namespace {

using Kind = Problem::Kind;
using Sizes = std::vector<int64_t>;

const std::vector<std::string> kKindNames = {"convolution", "product", "max_pool", "average_pool"};

Sizes parse_sizes(const std::string& text) {
  Sizes sizes;
  std::istringstream stream(text);
  for (std::string size; std::getline(stream, size, 'x');) sizes.push_back(std::stoll(size));
  return sizes;
}

Problem product(int64_t rows, int64_t depth, int64_t columns) {
  return {Kind::kProduct, {rows, depth, 1}, {columns, depth, 1}, {{1}, {0}, {1}}};
}

Problem pooling(Kind kind, const Shape& x, const PoolingWindow& w) {
  return {kind, x, {x[1], 1, w.kernel_h, w.kernel_w}, {{w.stride_h, w.stride_w}, {w.pad_h, w.pad_w}, {1, 1}, x[1]}};
}

// What a step of a real net could hold.
bool is_plausible(const Problem& p) {
  constexpr int64_t kMostElements = int64_t{100} << 20, kMostPixels = int64_t{1} << 24;
  const Shape y = p.y();
  const auto fits = [&](const Shape& shape) {
    return std::ranges::min(shape.dims()) > 0 && shape.count() <= kMostElements &&
           shape.count() / shape[1] <= kMostPixels;
  };
  return fits(p.x) && fits(p.weights) && fits(y) && p.flops() <= 4e11;
}

class Drawer {
 public:
  explicit Drawer(uint64_t seed) : random_(seed) {}

  Problem draw(const std::vector<Problem>& known) {
    if (!known.empty() && pick({0, 1}) == 1) {
      Problem problem = known[random_.below(draws_++, known.size())];
      problem.x = problem.x.with(0, batch());
      return problem;
    }
    const int64_t form = pick({0, 0, 0, 0, 0, 0, 0, 0, 1, 2});
    if (form == 0) return convolution();
    if (form == 1)
      return product(batch() * pick({1, 1, 49, 197}), channels() * pick({1, 4, 49}), channels() * pick({1, 4}));
    const auto kernel = static_cast<int>(pick({2, 2, 3, 3, 3, 5, 7})), stride = static_cast<int>(pick({1, 2, 2}));
    const int64_t size = this->size(2);
    const int pad = stride == 1 ? (kernel - 1) / 2 : 0;
    return pooling(pick({0, 1}) == 0 ? Kind::kMaxPool : Kind::kAveragePool, {batch(), channels(), size, size},
                   {kernel, kernel, stride, stride, pad, pad});
  }

  // A convolution or a pooling with one trait that few nets have.
  Problem draw_rare() {
    if (pick({0, 0, 0, 0, 0, 0, 0, 1}) == 1) return rare_pooling();
    Problem p = convolution();
    ConvolutionGeometry& g = p.geometry;
    const int axes = p.x.rank() - 2, axis = static_cast<int>(random_.below(draws_++, axes));
    const auto set = [&](int i, int64_t kernel, int64_t stride, int64_t pad) {
      p.weights = p.weights.with(2 + i, kernel);
      g.stride[i] = stride, g.pad[i] = pad, g.dilation[i] = 1;
    };
    const auto set_all = [&](int64_t kernel, int64_t stride, int64_t pad) {
      for (int i = 0; i < axes; ++i) set(i, kernel, stride, pad);
    };
    const auto make_depthwise = [&](int64_t multiplier) {
      g.groups = p.x[1];
      p.weights = p.weights.with(0, multiplier * g.groups).with(1, 1);
    };
    const int64_t step = pick({2, 2, 3, 4, 8});
    switch (pick({0, 1, 2, 3, 4, 5, 6, 7})) {
      case 0: {  // a filter along one axis
        const int64_t kernel = pick({3, 5, 7, 11, 15, 21});
        set_all(1, 1, 0), set(axis, kernel, pick({1, 1, 2}), kernel / 2);
        break;
      }
      case 1:  // or along all but one
        set(axis, 1, 1, 0);
        break;
      case 2:  // a filter that leaves pixels out
        set_all(1, 2, 0);
        break;
      case 3:  // patches, and upsampling
        pick({0, 1}) == 0 ? set_all(step, step, 0) : set_all(2 * step, step, step / 2);
        break;
      case 4:  // a filter that spans the image, or its last axes
        for (int i = pick({0, 1}) == 0 ? 0 : axis; i < axes; ++i) {
          p.x = p.x.with(2 + i, std::min<int64_t>(p.x[2 + i], 7));
          set(i, p.x[2 + i], 1, 0);
        }
        if (pick({0, 1}) == 0) make_depthwise(1);
        break;
      case 5:  // several filters for each channel
        make_depthwise(pick({2, 2, 4, 8}));
        break;
      case 6:  // the smallest depthwise filters
        make_depthwise(1), set_all(pick({1, 2, 4}), pick({1, 2}), 0);
        break;
      default:  // a dilation at a stride
        set_all(3, 2, step), std::ranges::fill(g.dilation, step);
    }
    return p;
  }

 private:
  Problem rare_pooling() {
    const int64_t size = this->size(2);
    const auto kernel = static_cast<int>(std::min(pick({4, 5, 9, 13, 30, size}), size));
    const auto stride = static_cast<int>(pick({1, 3, kernel}));
    const int pad = stride == 1 && kernel < size ? (kernel - 1) / 2 : 0;
    const bool is_strip = pick({0, 0, 1}) == 1;
    return pooling(pick({0, 1}) == 0 ? Kind::kMaxPool : Kind::kAveragePool, {batch(), channels(), size, size},
                   {is_strip ? 1 : kernel, kernel, is_strip ? 1 : stride, stride, is_strip ? 0 : pad, pad});
  }

  int64_t pick(const Sizes& choices) { return choices[random_.below(draws_++, choices.size())]; }
  int64_t batch() { return pick({1, 2, 4, 8, 16, 32, 32, 64, 64, 128, 256}); }
  int64_t channels() {
    return pick({0, 0, 0, 1}) == 0 ? pick({16, 24, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256, 384, 512, 1024})
                                   : pick({2, 5, 18, 19, 21, 36, 44, 58, 100, 116, 150, 244, 255, 728});
  }
  int64_t size(int64_t axes) {
    return axes == 1   ? pick({100, 512, 2000, 16000})
           : axes == 2 ? pick({7, 14, 14, 19, 28, 28, 33, 41, 56, 56, 65, 112, 128, 224, 300})
                       : pick({7, 8, 14, 16, 28, 32, 56, 64});
  }

  Problem convolution() {
    const int64_t axes = pick({1, 2, 2, 2, 2, 2, 2, 2, 3, 3});
    int64_t in = pick({0, 0, 0, 0, 0, 0, 0, 1}) == 1 ? pick({1, 3, 3, 4}) : channels();
    int64_t out = pick({0, 1}) == 0 && in > 4 ? in : channels(), groups = 1;
    int64_t kernel = pick({1, 1, 1, 3, 3, 3, 3, 3, 5, axes == 3 ? 3 : 7});
    int64_t stride = pick({1, 1, 1, 1, 2}), dilation = 1;
    switch (in > 4 ? pick({0, 0, 0, 0, 1, 1, 2, 3, 4}) : 0) {
      case 1:
        groups = out = in;
        kernel = axes == 3 ? pick({3, 3, 5, 7}) : pick({3, 3, 3, 5, 7, 7, 9, 13, 31});
        dilation = stride == 1 && kernel <= 7 ? pick({1, 1, 1, 2, 3, 6}) : 1;
        break;
      case 2:
        groups = pick({2, 3, 4, 8, 32});
        in = groups * pick({4, 8, 16, 20, 32});
        out = in * pick({1, 1, 2});
        break;
      case 3:
        kernel = 3, stride = 1, dilation = pick({2, 2, 4, 6, 12});
        break;
      case 4:  // as deconvolutions have them
        kernel = pick({2, 4}), stride = 2;
        break;
      default:
        break;
    }
    const int64_t pad = dilation * (kernel - 1) / 2;
    const auto each = [&](int64_t value) { return Sizes(axes, value); };
    return {Kind::kConvolution,
            Shape{batch(), in}.append(Shape(each(size(axes)))),
            Shape{out, in / groups}.append(Shape(each(kernel))),
            {each(stride), each(pad), each(dilation), groups}};
  }

  Random random_;
  uint64_t draws_ = 0;
};

}  // namespace

Shape Problem::y() const {
  Shape shape{x[0], weights[0]};
  for (int i = 0; i < x.rank() - 2; ++i) {
    const int64_t room = x[i + 2] + 2 * geometry.pad[i] - geometry.dilation[i] * (weights[i + 2] - 1) - 1;
    shape = shape.append(room < 0 ? 0 : room / geometry.stride[i] + 1);
  }
  return shape;
}

double Problem::flops() const {
  return is_pooling() ? 0
                      : 2.0 * static_cast<double>(y().count()) * static_cast<double>(weights.count(1, weights.rank()));
}

std::string to_string(const Problem& p) {
  const ConvolutionGeometry& g = p.geometry;
  return fmt::format("{} {} {} stride {} pad {} dilation {} groups {}", kKindNames[static_cast<int>(p.kind)],
                     p.x.to_string(), p.weights.to_string(), fmt::join(g.stride, "x"), fmt::join(g.pad, "x"),
                     fmt::join(g.dilation, "x"), g.groups);
}

Problem parse_problem(const std::string& line) {
  std::string kind, x, weights, stride, pad, dilation, word;
  int64_t groups = 0;
  std::istringstream(line) >> kind >> x >> weights >> word >> stride >> word >> pad >> word >> dilation >> word >>
      groups;
  const auto known = std::ranges::find(kKindNames, kind);
  if (known == kKindNames.end() || groups < 1) throw UserError("'{}' is no shape as the sweep prints them", line);
  return {static_cast<Kind>(known - kKindNames.begin()),
          Shape(parse_sizes(x)),
          Shape(parse_sizes(weights)),
          {parse_sizes(stride), parse_sizes(pad), parse_sizes(dilation), groups}};
}

std::vector<Problem> problems_of_net(const std::string& path) {
  const Net net(read_net(path), {.training = false, .log = false});
  Builder builder(path, {.optimize = false});
  net.trace(builder, net.feed_specs());
  std::vector<Problem> problems;
  for (const Op& op : std::move(builder).finish().ops) {
    if (const auto* convolution = op.as<ConvolutionOp>()) {
      const ConvolutionOperands views = convolution_operands(op);
      problems.push_back({Kind::kConvolution, views.x.shape, views.weights.shape, convolution->geometry});
    } else if (op.as<MatmulOp>() != nullptr) {
      problems.push_back(product(op.inputs[0].shape[1], op.inputs[0].shape[2], op.inputs[1].shape[2]));
    } else if (const auto* pool = op.as<PoolOp>(); pool != nullptr && pool->kind <= PoolOp::Kind::kAverage) {
      const Kind kind = pool->kind == PoolOp::Kind::kMax ? Kind::kMaxPool : Kind::kAveragePool;
      problems.push_back(pooling(kind, op.inputs[0].shape, pool->window));
    }
  }
  return problems;
}

std::vector<Problem> draw_problems(uint64_t seed, int count, const std::vector<Problem>& known, bool rare) {
  Drawer drawer(seed);
  std::vector<Problem> problems;
  std::set<std::string> drawn;
  while (static_cast<int>(problems.size()) < count) {
    const Problem problem = rare ? drawer.draw_rare() : drawer.draw(known);
    if (is_plausible(problem) && drawn.insert(to_string(problem)).second) problems.push_back(problem);
  }
  return problems;
}

}  // namespace cortado::sweep
