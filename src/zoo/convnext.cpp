// ConvNeXt (Liu et al., 2022). Its blocks' linear layers are 1 x 1 convolutions, so that nothing is permuted.

#include <fmt/core.h>

#include <array>
#include <numeric>

#include "zoo/families.h"
#include "zoo/net_writer.h"

namespace cortado::zoo {
namespace {

struct ConvNextSizes {
  std::array<int, 4> depths{};
  int width = 0;  // of the first stage, which each later one doubles
};

std::string channel_norm(NetWriter& net, const std::string& name, const std::string& x) {
  return net.layer(name, "LayerNorm", {x}, "layer_norm_param { axis: 1 num_axes: 1 eps: 1e-6 }");
}

std::string branch(NetWriter& net, const std::string& name, std::string x, int width) {
  x = net.convolution(name + ".conv_dw", x, {width, 7, 1, 3, width}, kSmallNormal);
  x = net.convolution(name + ".mlp.fc1", channel_norm(net, name + ".norm", x), {4 * width}, kSmallNormal);
  x = net.convolution(name + ".mlp.fc2", net.in_place(name + ".mlp.act", "GELU", x), {width}, kSmallNormal);
  return net.in_place(name + ".gamma", "Scale", x, "scale_param { filler { value: 1e-6 } }");
}

caffe::NetParameter make_convnext(const ConvNextSizes& sizes, const Request& request) {
  NetWriter net(request, 224, 32);
  std::string x =
      channel_norm(net, "stem.1", net.convolution("stem.0", net.input(), {sizes.width, 4, 4}, kSmallNormal));
  const int blocks = std::reduce(sizes.depths.begin(), sizes.depths.end());
  for (int stage = 0, index = 0; stage < 4; ++stage) {
    const int width = sizes.width << stage;
    if (stage > 0) {
      const std::string name = fmt::format("stages.{}.downsample", stage);
      x = net.convolution(name + ".1", channel_norm(net, name + ".0", x), {width, 2, 2}, kSmallNormal);
    }
    for (int i = 0; i < sizes.depths[stage]; ++i) {
      const std::string name = fmt::format("stages.{}.blocks.{}", stage, i);
      x = net.residual(name, x, branch(net, name, x, width), index++, blocks);
    }
  }
  x = channel_norm(net, "head.norm", net.global_average("head.global_pool", x));
  return std::move(net).finish("head.fc", x);
}

}  // namespace

Generators convnexts() {
  constexpr std::array k6{2, 2, 6, 2}, k8{2, 2, 8, 2}, k9{3, 3, 9, 3}, k27{3, 3, 27, 3};
  const std::map<std::string, ConvNextSizes> all = {
      {"atto", {k6, 40}},   {"femto", {k6, 48}},  {"pico", {k6, 64}},    {"nano", {k8, 80}},    {"tiny", {k9, 96}},
      {"small", {k27, 96}}, {"base", {k27, 128}}, {"large", {k27, 192}}, {"xlarge", {k27, 256}}};
  Generators generators;
  for (const auto& entry : all) {
    generators["convnext_" + entry.first] = [sizes = entry.second](const Request& request) {
      return make_convnext(sizes, request);
    };
  }
  return generators;
}

}  // namespace cortado::zoo
