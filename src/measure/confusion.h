#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job/net_runner.h"

namespace cortado {

// Counts which class a net predicts for each label, of samples or of pixels. Scores, labels and ignore_label are those
// of its last Accuracy layer, or else its last SoftmaxWithLoss. Ties go as in Accuracy.
class Confusion {
 public:
  // `names` are the classes'; without them they go by number.
  Confusion(const Net& net, std::vector<std::string> names);

  // `recipe`, with the outputs that add() reads.
  PassRecipe counting(PassRecipe recipe) const;
  void add(PendingPass& pass);

  // A row for each label, and a column for each prediction.
  std::string matrix() const;
  // The accuracy and the intersection over union of each class, and their means.
  std::string per_class() const;

 private:
  std::string name_of(int label) const;
  size_t name_width() const;

  int scores_ = 0, labels_ = 0, axis_ = 1, classes_ = 0;
  std::optional<int> ignored_;
  std::vector<std::string> names_;
  std::vector<std::vector<int64_t>> counts_;  // by label; a row is empty until its label occurs
};

}  // namespace cortado
