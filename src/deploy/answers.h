#pragma once

#include <span>
#include <string>
#include <vector>

#include "deploy/deploy_net.h"
#include "formats/images/image.h"

// From a net's output to classes and label maps.
namespace cortado {

// The output that predictions are read from, and how.
struct Answer {
  enum class Kind {
    kScores,    // of a sample's classes
    kClassIds,  // an ArgMax has ranked them already
    kScoreMap,  // C x H x W; with one channel, the probability of class 1
    kLabelMap,  // 1 x H x W, from an ArgMax
    kOther,
  };
  std::string blob;
  Kind kind = Kind::kOther;
  int64_t classes = 0;

  bool is_map() const { return kind == Kind::kScoreMap || kind == Kind::kLabelMap; }
};
// The last output that a Softmax gives, or else the last one.
Answer find_answer(const DeployNet& deploy, const Net& net);

// The best first. Of equal scores the higher index wins, as in Accuracy.
std::vector<int> top_classes(std::span<const float> scores, int count);

// One sample's output of C x H x W as a gray image of class numbers, resized to `extent`.
Image label_map(Answer::Kind kind, std::span<const float> output, const Shape& shape, Extent extent);
// The picture, blended with a colour for each class.
Image overlay(const Image& picture, const Image& labels);

}  // namespace cortado
