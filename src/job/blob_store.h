#pragma once

#include <climits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "job/net_runner.h"
#include "job/stored_pass.h"

namespace cortado {

// A net's blobs and gradients as state on the device, for a program that drives the net pass by pass. A pass is then a
// Program from state to state, through any range of layers.
//
// Only the blobs that are kept take memory. A backward pass computes the others again from those before them.
// Blobs are indices into Net::blobs(), where an in-place top is a blob of its own.
class BlobStore {
 public:
  struct ForwardOptions {
    int first = 0, last = INT_MAX;  // layers, both included
    // Blobs that keep the data that they have, in place of what their layers give. No gradient passes back from them.
    // An Input layer whose tops are all held takes its shapes from them, and nothing from the runner.
    std::set<int> held;
    // For a pass through all layers: kept blobs that it does not store. They have shapes, but no values until
    // compute_data is asked for them.
    std::set<int> omitted;
  };
  struct BackwardOptions {
    int first = 0, last = INT_MAX;
    TraceOptions::Gradients gradients = TraceOptions::Gradients::kLearning;
    // The blobs whose diffs are added to the gradients that the losses give. Without it, the pass starts as Caffe's
    // does, from the diffs of the blobs that leave the range.
    std::optional<std::set<int>> seeds;
    bool adds_to_param_diffs = true;  // or overwrites them
    std::set<int> omitted;            // as above, for a pass that starts from the losses' weights alone
  };

  explicit BlobStore(NetRunner& runner);

  // Later passes store these.
  void keep_data(int blob) { kept_data_.insert(blob); }
  void keep_diff(int blob) { kept_diffs_.insert(blob); }
  // As in Caffe: every blob has data and a diff from now on, which start as zeros, or as its loss weight.
  // A layer may then run backward before it has run forward.
  void keep_all();

  // Before Job::start, it makes that pass part of the memory plan.
  void plan_forward(const ForwardOptions& options);
  // Both wait. Forward returns the loss of its layers.
  float forward(const ForwardOptions& options);
  // It sees the batch, the random numbers, the carries and the running statistics that each layer last ran forward
  // with.
  void backward(const BackwardOptions& options);

  // These repeat the last pass to store what it omitted. The weights must be those that it had.
  void compute_data(const std::set<int>& blobs);
  void compute_diffs(const std::set<int>& blobs);
  const std::set<int>& omitted_data() const { return omitted_data_; }
  const std::set<int>& omitted_diffs() const { return omitted_diffs_; }
  // They then read as whatever was stored earlier.
  void forget_omitted();

  // Whether the last pass through its layer stored it, or it was written since.
  bool has_data(int blob) const { return data_[blob].has_value(); }
  bool has_diff(int blob) const { return diffs_[blob].has_value(); }
  HostTensor read_data(int blob);
  HostTensor read_diff(int blob);
  std::vector<float> read_param_diff(int param);
  void write_data(int blob, const Shape& shape, std::span<const float> values);
  void write_diff(int blob, const Shape& shape, std::span<const float> values);
  void clear_param_diffs();

  // Gives each blob the shape that follows from the present inputs, and runs nothing. It needs keep_all().
  void reshape();

  // The blobs of one name are one blob in Caffe. These are the ones whose data and whose diff were written last.
  int latest_data(int blob) const { return names_.at(first_of_name_.at(blob)).data; }
  int latest_diff(int blob) const { return names_.at(first_of_name_.at(blob)).diff; }
  // Of what is stored.
  const std::optional<Shape>& data_shape(int blob) const { return data_[blob]; }
  const std::optional<Shape>& diff_shape(int blob) const { return diffs_[blob]; }
  std::optional<Shape> reader_diff_shape(const BlobReader& reader) const;
  void write_reader_diff(const BlobReader& reader, const Shape& shape, std::span<const float> values);

  // By the keys of job/stored_pass.h, for a caller that has memory of its own on the host.
  void download(const std::string& key, std::span<float> values);
  void upload(const std::string& key, std::span<const float> values);

 private:
  struct Name {
    int data = 0, diff = 0;
  };

  const Net& net() const { return runner_.net(); }
  Name& name_of(int blob) { return names_.at(first_of_name_[blob]); }
  StoredPass describe(const ForwardOptions& options);
  StoredPass describe(const BackwardOptions& options);
  void add_earlier_blobs(StoredPass& pass);
  void add_seeds_of_range(StoredPass& pass);
  bool is_split(int blob) const { return readers_[blob].size() > 1 || net().blobs()[blob].loss_weight != 0; }
  StoredPass repeat(TraceOptions::Gradients gradients, const std::set<int>& blobs) const;
  PendingPass start_with_earlier_keys(const StoredPass& pass);
  int kind_of(const StoredPass& pass);
  std::set<int> take_shapes_of_held_inputs(const std::set<int>& held);
  void reshape_layer(const NetLayer& layer);

  NetRunner& runner_;
  std::set<int> kept_data_, kept_diffs_;
  std::vector<std::vector<BlobReader>> readers_;  // by blob
  std::vector<int> first_of_name_;                // by blob
  std::map<int, Name> names_;                     // by their first blob
  bool keeps_all_ = false;

  // The shapes of what is stored.
  std::vector<std::optional<Shape>> data_, diffs_;  // by blob
  std::map<BlobReader, Shape> reader_diffs_;

  // What each layer last ran forward with.
  Feed feed_;
  std::vector<float> random_keys_;
  std::vector<bool> has_run_;
  std::set<int> held_;

  std::set<int> omitted_data_, omitted_diffs_;
  std::map<int, StoredPass::Slot> held_copies_;  // by blob, from the last pass that omitted any
  TraceOptions::Gradients last_gradients_ = TraceOptions::Gradients::kNone;

  std::vector<std::pair<StoredPass, int>> kinds_;
};

}  // namespace cortado
