#include "report/net_drawing.h"

#include "net/net.h"
#include "proto/caffe.pb.h"
#include "report/text.h"

namespace cortado {
namespace {

// A quoted label. Graphviz gives backslashes and HTML's entities a meaning in it, and fails on a very long one.
std::string label(const std::vector<std::string>& lines) {
  constexpr size_t kLongest = 200;
  std::string text;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    if (!text.empty()) text += "\\n";
    for (const char c : printable(line.size() > kLongest ? line.substr(0, kLongest) + "..." : line)) {
      if (c == '"' || c == '\\') text += '\\';
      text += c == '&' ? "&amp;" : std::string(1, c);
    }
  }
  return '"' + text + '"';
}

std::string sides(uint32_t height, uint32_t width) {
  return height == width ? std::to_string(height) : fmt::format("{}x{}", height, width);
}

// Empty if every axis has the usual value.
std::string setting(const char* name, const google::protobuf::RepeatedField<uint32_t>& values, uint32_t usual) {
  if (std::all_of(values.begin(), values.end(), [&](uint32_t value) { return value == usual; })) return {};
  return fmt::format(", {} {}", name, Shape(std::vector<int64_t>(values.begin(), values.end())).to_string());
}

std::string convolution_details(const caffe::ConvolutionParameter& p, const Shape& weights) {
  std::string text = weights.sub(2, weights.rank()).to_string();
  text += p.has_stride_h() ? ", stride " + sides(p.stride_h(), p.stride_w()) : setting("stride", p.stride(), 1);
  text += p.has_pad_h() || p.has_pad_w() ? ", pad " + sides(p.pad_h(), p.pad_w()) : setting("pad", p.pad(), 0);
  text += setting("dilation", p.dilation(), 1);
  return p.group() > 1 ? fmt::format("{}, {} groups", text, p.group()) : text;
}

std::string details(const NetLayer& layer) {
  const LayerTraits traits = layer.layer->traits();
  // A kernel's sizes are known only from the weights, since one number may stand for any count of axes.
  const bool convolves = traits.linear && layer.definition->has_convolution_param() && layer.params[0].shape.rank() > 2;
  return convolves ? convolution_details(layer.definition->convolution_param(), layer.params[0].shape) : traits.summary;
}

const char* color_of(const Net& net, const NetLayer& layer) {
  const bool is_loss = !layer.tops.empty() && net.blobs()[layer.tops[0]].loss_weight != 0;
  if (is_loss) return "#f8d3d3";
  if (layer.bottoms.empty()) return "#d9efd0";
  return layer.params.empty() ? "#f1f3f5" : "#d3e4f6";
}

std::string layer_statements(const Net& net, int index) {
  const NetLayer& layer = net.layers()[index];
  int64_t weights = 0;
  for (const NetLayer::Use& use : layer.params) weights += use.shape.count();
  std::string text = fmt::format("  layer{} [label={}, fillcolor=\"{}\"];\n", index,
                                 label({layer.name, layer.type + (details(layer).empty() ? "" : " " + details(layer)),
                                        weights > 0 ? with_commas(weights) + " parameters" : ""}),
                                 color_of(net, layer));
  for (const int bottom : layer.bottoms) {
    const Blob& blob = net.blobs()[bottom];
    const bool is_named_by_layer = blob.name == net.layers()[blob.producer].name;
    text += fmt::format("  layer{} -> layer{} [label={}];\n", blob.producer, index,
                        label({is_named_by_layer ? "" : " " + blob.name, " " + blob.shape.to_string()}));
  }
  return text;
}

}  // namespace

std::string to_graphviz(const Net& net, const std::string& direction) {
  std::string text = fmt::format(
      "digraph net {{\n"
      "  graph [label={}, labelloc=t, rankdir={}, ranksep=0.3, fontname=Helvetica];\n"
      "  node [shape=box, style=\"rounded,filled\", color=\"#656d76\", fontname=Helvetica, fontsize=11];\n"
      "  edge [color=\"#656d76\", fontname=Helvetica, fontsize=9, arrowsize=0.7];\n",
      label({net.name()}), direction);
  for (int index = 0; index < static_cast<int>(net.layers().size()); ++index) text += layer_statements(net, index);
  for (const NetOutput& output : net.outputs()) {
    const Blob& blob = net.blobs()[output.blob];
    text += fmt::format("  output{} [label={}, shape=ellipse, style=solid];\n  layer{} -> output{};\n", output.blob,
                        label({blob.name, blob.shape.to_string()}), blob.producer, output.blob);
  }
  return text + "}\n";
}

}  // namespace cortado
