// ResNet (He et al., 2016), with its strides on the 3 x 3 convolutions, and its wide, grouped and "d" forms.

#include <fmt/core.h>

#include <array>
#include <numeric>

#include "zoo/families.h"
#include "zoo/net_writer.h"

namespace cortado::zoo {
namespace {

struct ResNetSizes {
  std::array<int, 4> depths{};
  // The channels of a bottleneck's 3 x 3 convolution in the first stage, or 0 for blocks of two 3 x 3 convolutions.
  int inner = 0;
  int groups = 1;
  // A "d" form has a stem of three convolutions, the first with this many channels, and averages where its shortcuts
  // stride.
  int deep_stem = 0;
};

class ResNetWriter {
 public:
  ResNetWriter(const ResNetSizes& sizes, const Request& request) : sizes_(sizes), net_(request, 224, 1) {}

  caffe::NetParameter write() && {
    std::string x = net_.layer("maxpool", "Pooling", {stem()},
                               "pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR }");
    for (int stage = 0; stage < 4; ++stage) {
      for (int i = 0; i < sizes_.depths[stage]; ++i)
        x = block(fmt::format("layer{}.{}", stage + 1, i), x, stage, i == 0);
    }
    x = net_.global_average("global_pool", x);
    return std::move(net_).finish("fc", x);
  }

 private:
  // A branch's last normalisation starts at 0, so that the block starts as the identity.
  std::string normalized(const std::string& convolution, const std::string& norm, const std::string& x,
                         NetWriter::Filter filter, bool ends_branch = false) {
    filter.pad = filter.kernel / 2;
    filter.has_bias = false;
    return net_.in_place(norm, "BatchNorm",
                         net_.convolution(convolution, x, filter, "{ type: 'msra' variance_norm: FAN_OUT }"),
                         fmt::format("batch_norm_param {{ scale_bias: true moving_average_fraction: 0.9 {} }}",
                                     ends_branch ? "scale_filler { value: 0 }" : ""));
  }
  std::string relu(const std::string& x) { return net_.in_place(x + ".relu", "ReLU", x); }

  std::string stem() {
    if (sizes_.deep_stem == 0) return relu(normalized("conv1", "bn1", net_.input(), {64, 7, 2}));
    std::string x = relu(normalized("conv1.0", "conv1.1", net_.input(), {sizes_.deep_stem, 3, 2}));
    x = relu(normalized("conv1.3", "conv1.4", x, {32, 3}));
    return relu(normalized("conv1.6", "bn1", x, {64, 3}));
  }

  std::string shortcut(const std::string& name, std::string x, int outputs, int stride) {
    if (sizes_.deep_stem == 0) return normalized(name + ".0", name + ".1", x, {outputs, 1, stride});
    if (stride > 1) x = net_.layer(name + ".0", "Pooling", {x}, "pooling_param { pool: AVE kernel_size: 2 stride: 2 }");
    return normalized(name + ".1", name + ".2", x, {outputs});
  }

  std::string block(const std::string& name, const std::string& x, int stage, bool is_first) {
    const bool is_bottleneck = sizes_.inner > 0;
    const int outputs = (is_bottleneck ? 256 : 64) << stage, stride = is_first && stage > 0 ? 2 : 1;
    std::vector<NetWriter::Filter> filters = {{outputs, 3, stride}, {outputs, 3}};
    if (is_bottleneck)
      filters = {{sizes_.inner << stage}, {sizes_.inner << stage, 3, stride, 1, sizes_.groups}, {outputs}};
    std::string y = x;
    for (size_t i = 1; i <= filters.size(); ++i) {
      const bool is_last = i == filters.size();
      y = normalized(fmt::format("{}.conv{}", name, i), fmt::format("{}.bn{}", name, i), y, filters[i - 1], is_last);
      if (!is_last) relu(y);
    }
    const bool changes_shape = is_first && (stage > 0 || is_bottleneck);
    const std::string skipped = changes_shape ? shortcut(name + ".downsample", x, outputs, stride) : x;
    return relu(net_.residual(name, skipped, y, blocks_++, std::reduce(sizes_.depths.begin(), sizes_.depths.end())));
  }

  ResNetSizes sizes_;
  NetWriter net_;
  int blocks_ = 0;
};

}  // namespace

Generators resnets() {
  constexpr std::array k1{1, 1, 1, 1}, k2{2, 2, 2, 2}, k6{3, 4, 6, 3}, k23{3, 4, 23, 3}, k36{3, 8, 36, 3};
  const std::map<std::string, ResNetSizes> all = {{"resnet10t", {k1, 0, 1, 24}},
                                                  {"resnet14t", {k1, 64, 1, 24}},
                                                  {"resnet18", {k2}},
                                                  {"resnet18d", {k2, 0, 1, 32}},
                                                  {"resnet26", {k2, 64}},
                                                  {"resnet26d", {k2, 64, 1, 32}},
                                                  {"resnet34", {k6}},
                                                  {"resnet34d", {k6, 0, 1, 32}},
                                                  {"resnet50", {k6, 64}},
                                                  {"resnet50d", {k6, 64, 1, 32}},
                                                  {"resnet101", {k23, 64}},
                                                  {"resnet101d", {k23, 64, 1, 32}},
                                                  {"resnet152", {k36, 64}},
                                                  {"resnet152d", {k36, 64, 1, 32}},
                                                  {"wide_resnet50_2", {k6, 128}},
                                                  {"wide_resnet101_2", {k23, 128}},
                                                  {"resnext50_32x4d", {k6, 128, 32}},
                                                  {"resnext101_32x4d", {k23, 128, 32}},
                                                  {"resnext101_32x8d", {k23, 256, 32}},
                                                  {"resnext101_64x4d", {k23, 256, 64}}};
  Generators generators;
  for (const auto& entry : all) {
    generators[entry.first] = [sizes = entry.second](const Request& request) {
      return ResNetWriter(sizes, request).write();
    };
  }
  return generators;
}

}  // namespace cortado::zoo
