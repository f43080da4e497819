#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/npy.h"

namespace cortado {

// The files that `predict` writes into its folder. A name that repeats gets a number.
class PredictionFiles {
 public:
  // No array is written over one of `inputs`.
  PredictionFiles(std::string folder, std::vector<std::string> inputs)
      : folder_(std::move(folder)), inputs_(std::move(inputs)) {}

  // Returns the path.
  std::string write(const std::string& stem, const std::string& ending, std::string_view bytes);
  // Adds a blob of one pass to its .npy file. Of the pass's `rows` samples, only the first `used` are real.
  void append(const std::string& name, const StoredBlob& blob, int64_t used, int64_t rows);
  // Makes the .npy files appear.
  void finish();

 private:
  struct Array {
    Array(std::string file, const Shape& row) : path(std::move(file)), writer(path, row) {}
    std::string path;
    NpyWriter writer;
  };

  // A path in the folder that this run has not used.
  std::string path_for(std::string stem, const std::string& ending);
  std::string array_path(const std::string& name);

  std::string folder_;
  std::vector<std::string> inputs_;
  std::map<std::string, Array> arrays_;                // by blob
  std::map<std::string, std::vector<float>> scalars_;  // by blob: the value of each pass
  std::map<std::string, int> uses_;                    // of each file name
};

}  // namespace cortado
