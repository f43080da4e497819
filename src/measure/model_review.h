#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "job/job.h"

// Where a classifier goes wrong, found by going once through its test set.
namespace cortado {

struct Mistake {
  int64_t record = 0;  // in the order of reading, from 0
  int label = 0, predicted = 0;
  double label_probability = 0, predicted_probability = 0;
  std::string file;  // empty unless the data is a list of files
  std::string jpeg;  // a small picture; empty if the sample is not one
};

struct ModelReview {
  std::string model;
  int64_t records = 0;
  std::vector<std::string> class_names;      // empty if there are only numbers
  std::vector<std::vector<int64_t>> counts;  // see Confusion::counts
  // Those whose label got the least probability, the worst first. None unless each sample has one label.
  std::vector<Mistake> worst;
};

// `class_names` go over those of the data. Refuses a net without class scores or without a set of known size.
ModelReview review_model(caffe::NetParameter definition, const std::vector<std::string>& weight_files,
                         const JobOptions& options, std::vector<std::string> class_names);

}  // namespace cortado
