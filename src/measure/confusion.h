#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job/net_runner.h"

namespace cortado {

// The blobs that say which class a net predicts, and which is right.
struct ClassBlobs {
  int scores = 0, labels = 0;  // in Net::blobs()
  int axis = 1;                // of the classes
  std::optional<int> ignored;
  bool is_judged = false;  // by a layer of the net
};
// Those of the last Accuracy layer, or else the last softmax loss. Failing both, the scores are a Softmax's or an
// output, and the labels are the top of a data layer that fits them and that they are not computed from.
std::optional<ClassBlobs> find_class_blobs(const Net& net);

// Counts which class a net predicts for each label, of samples or of pixels. Ties go as in Accuracy. Labels that are no
// class are left out.
class Confusion {
 public:
  // `names` are the classes'; without them they go by number.
  Confusion(const Net& net, const ClassBlobs& blobs, std::vector<std::string> names);

  // `recipe`, with the outputs that add() reads.
  PassRecipe counting(PassRecipe recipe) const;
  void add(PendingPass& pass);

  // By label and prediction. A row is empty if its label never occurred.
  const std::vector<std::vector<int64_t>>& counts() const { return counts_; }
  // A row for each label, and a column for each prediction.
  std::string matrix() const;
  // The accuracy and the intersection over union of each class.
  std::string per_class() const { return score_classes().table; }
  // The accuracy over all labels, and the means of those over the classes.
  std::string summary() const { return score_classes().summary; }

 private:
  struct Text {
    std::string table, summary;
  };
  Text score_classes() const;
  std::string name_of(int label) const;
  size_t name_width() const;

  ClassBlobs blobs_;
  int classes_ = 0;
  int64_t strays_ = 0;  // labels that are neither a class nor ignored
  float first_stray_ = 0;
  std::vector<std::string> names_;
  std::vector<std::vector<int64_t>> counts_;  // by label; a row is empty until its label occurs
};

}  // namespace cortado
