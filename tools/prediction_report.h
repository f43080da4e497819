#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "deploy/answers.h"

namespace cortado {

// What `predict` prints and writes.
class PredictionReport {
 public:
  struct Options {
    Answer answer;
    std::vector<std::string> labels, blobs;
    int top_k = 0;
    bool json = false;
    std::string folder;
    std::vector<std::string> inputs;  // files that must not be written over
  };
  using Blobs = std::map<std::string, StoredBlob>;

  explicit PredictionReport(Options options) : options_(std::move(options)) {}

  // One pass over `rows` samples, of which the first have names. There is a picture for each name, or none at all.
  void add(const std::vector<std::string>& names, const std::vector<Image>& pictures, int64_t rows, Blobs blobs);
  // Saves the blobs.
  void finish();

 private:
  void print_classes(const std::string& name, std::span<const float> output) const;
  void write_maps(const std::string& name, const Image* picture, std::span<const float> output, const Shape& shape);
  void collect(const std::string& name, StoredBlob blob, int64_t used, int64_t rows);
  std::string label_of(int id) const;
  // A path in the folder that this run has not used.
  std::string path_for(std::string stem, const std::string& ending);

  Options options_;
  Blobs collected_;
  std::map<std::string, int> uses_;  // of each file name
};

}  // namespace cortado
