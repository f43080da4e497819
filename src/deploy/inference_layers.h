#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/caffe_fwd.h"

namespace cortado {

struct InferenceOutputs {
  std::vector<std::string> names;
  // What a training file tells of them. A regression is read by a loss, and by no score.
  std::set<std::string> class_scores, regressions;
};

// Cuts a net whose rules have been applied down to what inference needs, and returns its outputs.
// A loss gives way to the prediction that it judges, after the softmax or sigmoid that it had inside. What no output
// and no blob of `wanted` depends on goes, but for the unused tops of a layer that stays.
InferenceOutputs keep_inference_layers(caffe::NetParameter& net, const std::vector<std::string>& wanted);

}  // namespace cortado
