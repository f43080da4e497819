#include "deploy/answers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "proto/caffe.pb.h"

namespace cortado {
namespace {

constexpr int64_t kMostMapClasses = 256;

using Kind = Answer::Kind;

const NetLayer& producer_of(const Net& net, const std::string& blob) {
  return net.layers()[net.blobs()[net.find_blob(blob)].producer];
}

bool computes(const NetLayer& layer, LayerTraits::Activation activation) {
  return layer.layer->traits().activation == activation;
}

int64_t positions_of(const Shape& shape, int axis) { return shape.count(1, shape.rank()) / shape[axis]; }

// Channels first or last.
bool is_image(const Shape& shape, int axis) { return shape.rank() == 4 && axis != 2 && positions_of(shape, axis) > 1; }

void read_as_argmax(Answer& answer, const Net& net, const NetLayer& producer, const Shape& shape) {
  const LayerTraits::Ranking ranking = *producer.layer->traits().ranking;
  const Blob& scores = net.blobs()[producer.bottoms[0]];
  answer.scores = scores.name;
  if (ranking.has_values) return;
  if (!ranking.axis) {
    answer.kind = Kind::kClassIds;
    answer.classes = scores.shape.count(1, scores.shape.rank());
    return;
  }
  answer.axis = shape.canonical_axis(*ranking.axis);
  if (answer.axis == 0) return;
  answer.classes = scores.shape[answer.axis];
  if (positions_of(shape, answer.axis) == 1) answer.kind = Kind::kClassIds;
  if (is_image(shape, answer.axis) && shape[answer.axis] == 1 && answer.classes <= kMostMapClasses) {
    answer.kind = Kind::kLabelMap;
  }
}

void read_as_softmax(Answer& answer, const NetLayer& producer, const Shape& shape) {
  answer.axis = shape.canonical_axis(producer.layer->traits().class_axis);
  if (answer.axis == 0) return;
  answer.classes = shape[answer.axis];
  // N x 1 x T x C is a row of symbols, not an image one pixel high.
  const bool is_row = answer.axis == 3 && std::min(shape[1], shape[2]) == 1;
  if (is_image(shape, answer.axis) && !is_row) {
    if (answer.classes <= kMostMapClasses) answer.kind = Kind::kScoreMap;
  } else {
    answer.kind = positions_of(shape, answer.axis) == 1 ? Kind::kScores : Kind::kSequence;
  }
}

void read_as_numbers(Answer& answer, const DeployNet& deploy, const NetLayer& producer, const Shape& shape) {
  const bool is_regression = deploy.regressions.contains(answer.blob);
  answer.classes = shape[1];
  if (positions_of(shape, 1) == 1) {
    const bool is_ranked = deploy.class_scores.contains(answer.blob);
    answer.kind = is_regression ? Kind::kValues : is_ranked ? Kind::kScores : Kind::kVector;
  } else if (is_image(shape, 1)) {
    const bool has_classes = shape[1] == 1 ? computes(producer, LayerTraits::Activation::kSigmoid)
                                           : shape[1] <= kMostMapClasses && !is_regression;
    if (has_classes) answer.kind = Kind::kScoreMap;
  }
}

Answer find_answer(const std::string& name, const DeployNet& deploy, const Net& net) {
  Answer answer{.blob = name, .scores = name};
  const NetLayer& producer = producer_of(net, name);
  const Shape& shape = net.blobs()[net.find_blob(name)].shape;
  if (shape.rank() < 2 || shape.count() == 0) return answer;
  if (producer.layer->traits().boxes == LayerTraits::Boxes::kDetections) {
    answer.kind = Kind::kDetections;
    answer.classes = producer.definition->detection_output_param().num_classes();
  } else if (producer.layer->traits().ranking && !producer.bottoms.empty()) {
    read_as_argmax(answer, net, producer, shape);
  } else if (computes(producer, LayerTraits::Activation::kSoftmax)) {
    read_as_softmax(answer, producer, shape);
  } else {
    read_as_numbers(answer, deploy, producer, shape);
  }
  return answer;
}

// Deals the label's bits out to red, green and blue, from their highest bits down, which gives PASCAL VOC's colours.
std::array<int, 3> color_of(int label) {
  std::array<int, 3> bgr{};
  for (int bit = 0; bit < 8; ++bit) bgr[2 - bit % 3] |= (label >> bit & 1) << (7 - bit / 3);
  return bgr;
}

}  // namespace

std::vector<Answer> find_answers(const DeployNet& deploy, const Net& net) {
  std::vector<Answer> answers;
  for (const std::string& name : deploy.outputs) answers.push_back(find_answer(name, deploy, net));
  return answers;
}

size_t main_answer(const std::vector<Answer>& answers, const Net& net) {
  const auto boxes = std::ranges::find(answers, Kind::kDetections, &Answer::kind);
  if (boxes != answers.end()) return boxes - answers.begin();
  for (size_t i = answers.size(); i-- > 0;) {
    if (computes(producer_of(net, answers[i].blob), LayerTraits::Activation::kSoftmax)) return i;
  }
  return answers.size() - 1;
}

std::vector<float> by_position(std::span<const float> sample, const Shape& shape, int axis) {
  const int64_t classes = shape[axis], inner = shape.count(axis + 1, shape.rank());
  std::vector<float> result;
  result.reserve(sample.size());
  for (int64_t start = 0; start < std::ssize(sample); start += classes * inner) {
    for (int64_t position = start; position < start + inner; ++position) {
      for (int64_t c = 0; c < classes; ++c) result.push_back(sample[position + c * inner]);
    }
  }
  return result;
}

bool is_meaningful(std::span<const float> values) {
  return std::all_of(values.begin(), values.end(), [](float value) { return value < INFINITY; });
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

Image label_map(const Answer& answer, std::span<const float> sample, const Shape& shape) {
  Image labels;
  labels.reshape(1, extent_of(answer.axis == 1 ? shape : shape.sub(0, 3)));
  const int64_t classes = shape[answer.axis];
  const std::vector<float> scores = by_position(sample, shape, answer.axis);
  const float* own = scores.data();
  for (uint8_t& label : labels.pixels) {
    int64_t best = 0;
    for (int64_t c = 1; c < classes; ++c) best = own[c] >= own[best] ? c : best;
    if (classes == 1) best = answer.kind == Kind::kLabelMap ? static_cast<int64_t>(own[0]) : own[0] > 0.5F ? 1 : 0;
    label = static_cast<uint8_t>(best);
    own += classes;
  }
  return labels;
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
