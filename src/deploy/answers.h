#pragma once

#include <span>
#include <string>
#include <vector>

#include "deploy/deploy_net.h"
#include "formats/images/image.h"

// From a net's output to classes and label maps.
namespace cortado {

// One output of a net, and how it is read. Its first axis counts the samples.
struct Answer {
  enum class Kind {
    kScores,      // of a sample's classes
    kClassIds,    // an ArgMax has ranked them already
    kValues,      // of a regression
    kVector,      // scores or values: the file does not tell which
    kSequence,    // a Softmax at each of several positions
    kScoreMap,    // scores at each pixel; with one channel, the probability of class 1
    kLabelMap,    // from an ArgMax
    kDetections,  // a row for each object, which names its sample
    kOther,
  };
  std::string blob;
  std::string scores;  // the blob that an ArgMax read, or else `blob`
  Kind kind = Kind::kOther;
  int axis = 1;  // of the classes
  int64_t classes = 0;

  bool has_sample_rows() const { return kind != Kind::kOther && kind != Kind::kDetections; }
  bool is_map() const { return kind == Kind::kScoreMap || kind == Kind::kLabelMap; }
};
// One for each output, in the net's order.
std::vector<Answer> find_answers(const DeployNet& deploy, const Net& net);
// The index of the first one with detections, or of the last one that a Softmax gives, or else of the last one.
size_t main_answer(const std::vector<Answer>& answers, const Net& net);

// One sample's values, with those along the class axis side by side: all of the first position, then of the second.
std::vector<float> by_position(std::span<const float> sample, const Shape& shape, int axis);

// False if a value is NaN or +infinity. -infinity passes, since it is the logarithm of a probability of 0.
bool is_meaningful(std::span<const float> values);

// The best first. Of equal scores the higher index wins, as in Accuracy.
std::vector<int> top_classes(std::span<const float> scores, int count);

// One sample of a map of that shape as a gray image of class numbers.
Image label_map(const Answer& answer, std::span<const float> sample, const Shape& shape);
// The picture, blended with a colour for each class.
Image overlay(const Image& picture, const Image& labels);

}  // namespace cortado
