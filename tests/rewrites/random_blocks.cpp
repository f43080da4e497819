#include "random_blocks.h"

#include <fmt/core.h>

#include <vector>

#include "base/random.h"

namespace cortado {
namespace {

struct Blob {
  std::string name;
  int channels;
};

class Writer {
 public:
  Writer(uint64_t seed, bool smooth) : random_(seed), smooth_(smooth) {}

  std::string write(bool shrinks) && {
    const int batch = pick({2, 3, 5});
    Blob x{"data", pick({8, 16, 24})};
    // A mean far from 0 shows whatever cancels.
    text_ = fmt::format(
        "layer {{ name: 'data' type: 'DummyData' top: 'data' top: 'label' dummy_data_param {{ "
        "shape {{ dim: {0} dim: {1} dim: {2} dim: {3} }} shape {{ dim: {0} }} "
        "data_filler {{ type: 'gaussian' mean: {4} }} data_filler {{ value: 1 }} }} }}\n",
        batch, x.channels, pick({5, 8, 13}) * (shrinks ? 2 : 1), pick({6, 7, 12}) * (shrinks ? 3 : 1), pick({0, 0, 3}));
    if (shrinks) x = pick({0, 1}) == 0 ? transition(pooled(x)) : pooled(transition(x));
    for (int left = shrinks ? pick({0, 1}) : pick({1, 2, 3}); left > 0; --left) {
      const int kind = pick({0, 1, 1, 2});
      x = kind == 0 ? bottleneck(x) : kind == 1 ? inverted(x) : dense(x);
    }
    const Blob scores =
        add("InnerProduct", {x}, 4, "inner_product_param { num_output: 4 weight_filler { type: 'xavier' } }");
    add("SoftmaxWithLoss", {scores, {"label", 1}}, 1, "");
    return std::move(text_);
  }

 private:
  int pick(const std::vector<int>& choices) { return choices[random_.below(draws_++, choices.size())]; }

  Blob add(const char* type, const std::vector<Blob>& bottoms, int channels, const std::string& fields) {
    const std::string name = fmt::format("{}{}", type, layers_++);
    text_ += fmt::format("layer {{ name: '{0}' type: '{1}' top: '{0}' ", name, type);
    for (const Blob& bottom : bottoms) text_ += fmt::format("bottom: '{}' ", bottom.name);
    text_ += fields + " }\n";
    return {name, channels};
  }

  Blob convolution(const Blob& x, int channels, int kernel = 1, int groups = 1, int stride = 1) {
    const bool has_bias = pick({0, 0, 1}) == 1, is_frozen = pick({0, 0, 0, 0, 0, 0, 1}) == 1;
    return add(
        "Convolution", {x}, channels,
        fmt::format("{} convolution_param {{ num_output: {} kernel_size: {} pad: {} group: {} stride: {} bias_term: {} "
                    "weight_filler {{ type: 'msra' }} bias_filler {{ type: 'gaussian' }} }}",
                    is_frozen ? "param { lr_mult: 0 }" : "", channels, kernel, kernel / 2, groups, stride, has_bias));
  }

  Blob normalized(const Blob& x) {
    const Blob y = add("BatchNorm", {x}, x.channels, "");
    if (pick({0, 1, 1, 1, 1}) == 0) return y;
    return add("Scale", {y}, x.channels,
               "scale_param { bias_term: true filler { type: 'uniform' min: 0.5 max: 1.5 } bias_filler { type: "
               "'gaussian' std: 0.3 } }");
  }

  Blob activated(const Blob& x) {
    const int kind = smooth_ ? pick({0, 0, 1}) : pick({0, 2, 2, 2, 3});
    const Blob y = add(kind == 0 ? "Swish" : kind == 1 ? "TanH" : kind == 2 ? "ReLU" : "PReLU", {x}, x.channels, "");
    return pick({0, 0, 0, 0, 0, 0, 0, 1}) == 1 ? add("Dropout", {y}, x.channels, "dropout_param { dropout_ratio: 0.2 }")
                                               : y;
  }

  Blob bottleneck(const Blob& x) {
    const int narrow = pick({8, 16}), wide = pick({x.channels, 4 * narrow, 72});
    const Blob reduced = activated(normalized(convolution(x, narrow)));
    const Blob y = normalized(convolution(activated(normalized(convolution(reduced, narrow, 3))), wide));
    return activated(add("Eltwise", {wide == x.channels ? x : normalized(convolution(x, wide)), y}, wide, ""));
  }

  Blob inverted(const Blob& x) {
    const int wide = x.channels * (x.channels > 32 ? 2 : pick({2, 6})), narrow = pick({x.channels, 16});
    const int kernel = pick({3, 3, 5}), stride = pick({1, 1, 2});
    Blob y = activated(normalized(convolution(x, wide)));
    y = activated(normalized(convolution(y, wide, kernel, wide, stride)));
    if (pick({0, 1}) == 1) {
      const Blob mean = add("Pooling", {y}, wide, "pooling_param { pool: AVE global_pooling: true }");
      const Blob gate = add("Sigmoid", {convolution(activated(convolution(mean, 8)), wide)}, wide, "");
      y = add("Scale", {y, add("Flatten", {gate}, wide, "")}, wide, "scale_param { axis: 0 }");
    }
    y = normalized(convolution(y, narrow));
    return narrow == x.channels && stride == 1 ? add("Eltwise", {x, y}, narrow, "") : y;
  }

  Blob dense(Blob x) {
    for (int left = pick({1, 3}); left > 0; --left) {
      const Blob narrow = convolution(activated(normalized(x)), pick({8, 32}));
      x = add("Concat", {x, convolution(activated(normalized(narrow)), 8, 3)}, x.channels + 8, "");
    }
    return x;
  }

  // Its factors have either sign, and some are zero.
  Blob pooled(const Blob& x) {
    Blob y = add("BatchNorm", {convolution(x, 16, 3)}, 16, "");
    y = add("Scale", {y}, 16,
            "scale_param { bias_term: true filler { type: 'gaussian' sparse: 12 } bias_filler { type: 'gaussian' } }");
    if (pick({0, 1, 1, 1}) == 1) y = add("ReLU", {y}, 16, "");
    const int kernel = pick({2, 2, 3, 4}), pad = pick({0, 0, 1});
    const std::string window = fmt::format("pooling_param {{ kernel_size: {} stride: 2 pad: {} }}", kernel, pad);
    if (kernel > 2 || pad > 0 || pick({0, 1}) == 0) return add("Pooling", {y}, 16, window);
    const Blob mask{fmt::format("mask{}", layers_), 16};
    y = add("Pooling", {y}, 16, fmt::format("top: '{}' {}", mask.name, window));
    return add("Upsample", {convolution(y, 16, 3), mask}, 16, "upsample_param { scale: 2 }");
  }

  // A residual block with a stride, in its first convolution or in its second.
  Blob transition(const Blob& input) {
    const Blob x = activated(normalized(convolution(input, 16)));
    const int stride = pick({2, 2, 3}), first = pick({1, stride}), wide = pick({16, 32});
    Blob y = activated(normalized(convolution(x, 8, 1, 1, first)));
    y = normalized(convolution(activated(normalized(convolution(y, 8, 3, 1, stride / first))), wide));
    return activated(add("Eltwise", {normalized(convolution(x, wide, 1, 1, stride)), y}, wide, ""));
  }

  Random random_;
  bool smooth_;
  uint64_t draws_ = 0;
  int layers_ = 0;
  std::string text_;
};

}  // namespace

std::string random_blocks(uint64_t seed, bool smooth) { return Writer(seed, smooth).write(false); }
std::string random_shrinking_blocks(uint64_t seed, bool smooth) { return Writer(seed, smooth).write(true); }

}  // namespace cortado
