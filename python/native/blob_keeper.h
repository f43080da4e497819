#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "job/blob_store.h"

namespace cortado::python {

// A script may read any blob after a pass, but few read many, and storing all of a large net's takes more time and
// memory than the pass itself. So such a net stores its inputs, its outputs and the blobs that were read before.
// The first read of any other repeats the pass, with the weights that it had.
class BlobKeeper {
 public:
  BlobKeeper(NetRunner& runner, BlobStore& store, const std::set<int>& held);

  // The blobs that a pass through all layers need not store.
  std::set<int> data_to_omit() const { return to_omit(data_names_); }
  std::set<int> diffs_to_omit() const { return to_omit(diff_names_); }

  // Each computes what was omitted, and has later passes store it.
  void keep_data(int blob);
  void keep_diff(int blob);
  void keep_everything();

  // Before the weights or their diffs change.
  void remember_weights();
  // The solver has subtracted the weights' diffs, so adding them gives the weights of the pass.
  void note_update() { is_updated_ = true; }
  // Before passes that replace all that was omitted.
  void forget();

 private:
  using AllWeights = std::vector<std::vector<float>>;

  const Net& net() const { return runner_.net(); }
  const std::string& name_of(int blob) const { return net().blobs()[blob].name; }
  bool is_large() const;
  std::set<int> to_omit(const std::set<std::string>& kept_names) const;
  std::set<int> namesakes(int blob, std::set<int> among) const;
  AllWeights read_weights();
  void write_weights(const AllWeights& weights);
  void compute(const std::set<int>& data, const std::set<int>& diffs);

  NetRunner& runner_;
  BlobStore& store_;
  std::set<std::string> data_names_, diff_names_;
  bool keeps_everything_ = false;
  int repeats_ = 0;
  std::optional<AllWeights> weights_;  // of the pass, once those on the device may differ
  bool is_updated_ = false;
};

}  // namespace cortado::python
