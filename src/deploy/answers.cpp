#include "deploy/answers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "proto/caffe.pb.h"

namespace cortado {
namespace {

constexpr int64_t kMostMapClasses = 256;

Answer::Kind kind_of(const Net& net, const NetLayer& producer, const Shape& shape) {
  using Kind = Answer::Kind;
  if (shape.rank() < 2) return Kind::kOther;
  const bool is_plane = shape.rank() == 4 && shape.count(2, 4) > 1;
  if (producer.type == "ArgMax") {
    const caffe::ArgMaxParameter& p = producer.definition->argmax_param();
    if (p.out_max_val()) return Kind::kOther;
    if (!p.has_axis()) return Kind::kClassIds;
    if (shape.canonical_axis(p.axis()) != 1) return Kind::kOther;
    if (shape.count(2, shape.rank()) == 1) return Kind::kClassIds;
    const int64_t classes = net.blobs()[producer.bottoms[0]].shape[1];
    return is_plane && shape[1] == 1 && classes <= kMostMapClasses ? Kind::kLabelMap : Kind::kOther;
  }
  if (shape.count(2, shape.rank()) == 1) return Kind::kScores;
  const bool has_classes = shape[1] == 1 ? producer.type == "Sigmoid" : shape[1] <= kMostMapClasses;
  return is_plane && has_classes ? Kind::kScoreMap : Kind::kOther;
}

uint8_t label_at(Answer::Kind kind, std::span<const float> output, int64_t pixel, int64_t plane) {
  if (kind == Answer::Kind::kLabelMap) return static_cast<uint8_t>(output[pixel]);
  if (std::ssize(output) == plane) return output[pixel] > 0.5F ? 1 : 0;
  int64_t best = pixel;
  for (int64_t i = pixel + plane; i < std::ssize(output); i += plane) {
    if (output[i] >= output[best]) best = i;
  }
  return static_cast<uint8_t>(best / plane);
}

// Deals the label's bits out to red, green and blue, from their highest bits down, which gives PASCAL VOC's colours.
std::array<int, 3> color_of(int label) {
  std::array<int, 3> bgr{};
  for (int bit = 0; bit < 8; ++bit) bgr[2 - bit % 3] |= (label >> bit & 1) << (7 - bit / 3);
  return bgr;
}

}  // namespace

Answer find_answer(const DeployNet& deploy, const Net& net) {
  const auto producer_of = [&](const std::string& name) -> const NetLayer& {
    return net.layers()[net.blobs()[net.find_blob(name)].producer];
  };
  const auto softmax = std::find_if(deploy.outputs.rbegin(), deploy.outputs.rend(),
                                    [&](const std::string& name) { return producer_of(name).type == "Softmax"; });
  const std::string& name = softmax != deploy.outputs.rend() ? *softmax : deploy.outputs.back();
  const NetLayer& producer = producer_of(name);
  const Shape& shape = net.blobs()[net.find_blob(name)].shape;
  const Answer::Kind kind = kind_of(net, producer, shape);
  if (kind == Answer::Kind::kOther) return {name};
  return {name, kind, (producer.type == "ArgMax" ? net.blobs()[producer.bottoms[0]].shape : shape)[1]};
}

std::vector<int> top_classes(std::span<const float> scores, int count) {
  std::vector<int> classes(scores.size());
  std::iota(classes.begin(), classes.end(), 0);
  const auto rank = [&](int i) { return std::pair(std::isnan(scores[i]) ? -INFINITY : scores[i], i); };
  const auto end = classes.begin() + std::min<int64_t>(count, std::ssize(classes));
  std::partial_sort(classes.begin(), end, classes.end(), [&](int a, int b) { return rank(a) > rank(b); });
  classes.erase(end, classes.end());
  return classes;
}

Image label_map(Answer::Kind kind, std::span<const float> output, const Shape& shape, Extent extent) {
  Image labels, resized;
  labels.reshape(1, extent_of(shape));
  const int64_t plane = shape[-2] * shape[-1];
  for (int64_t pixel = 0; pixel < plane; ++pixel) labels.pixels[pixel] = label_at(kind, output, pixel, plane);
  resize_nearest(pixels_of(labels), canvas(resized, 1, extent));
  return resized;
}

Image overlay(const Image& picture, const Image& labels) {
  Image blend;
  const Pixels<uint8_t> to = canvas(blend, 3, picture.extent());
  const Pixels<const uint8_t> from = pixels_of(picture);
  for (int y = 0; y < to.height; ++y) {
    for (int x = 0; x < to.width; ++x) {
      const std::array<int, 3> color = color_of(labels.row(y)[x]);
      for (int c = 0; c < 3; ++c)
        to.at(c, y, x) = static_cast<uint8_t>((from.at(from.channels < 3 ? 0 : c, y, x) + color[c]) / 2);
    }
  }
  return blend;
}

}  // namespace cortado
