#pragma once

#include <map>
#include <string>
#include <vector>

#include "importer/graph.h"

namespace cortado::importer {

// The sizes of a model's inputs, of which it may leave some open. Whether the net can leave them open too shows when
// the model is translated for several values.
class InputSizes {
 public:
  // `given` has shapes that the user chose, by the names of inputs.
  InputSizes(const std::vector<GraphInput>& inputs, const std::map<std::string, Shape>& given);

  bool batch_is_open() const;
  // That of the user, or else 1.
  int64_t usual_batch() const { return usual_batch_; }
  // For each input, whether it has an open size other than the batch.
  std::vector<bool> have_open_sizes() const;
  // Whether any such size is a guess.
  bool has_guesses() const { return has_guesses_; }

  // With `larger`, the other open sizes are not the usual ones.
  std::vector<Shape> shapes(int64_t batch, bool larger = false) const;

 private:
  enum class Kind { kFixed, kBatch, kOpen };
  struct Size {
    Kind kind = Kind::kFixed;
    int64_t usual = 1;
  };

  std::vector<Size> sizes_of(const GraphInput& input, const Shape* given);

  std::vector<std::vector<Size>> inputs_;
  int64_t usual_batch_ = 1;
  bool has_guesses_ = false;
};

}  // namespace cortado::importer
