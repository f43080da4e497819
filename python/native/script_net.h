#pragma once

#include <unistd.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "blob_keeper.h"
#include "job/blob_store.h"
#include "job/job.h"
#include "job/scoring.h"

namespace cortado::python {

// A forked process has none of the threads that a job's destructor waits for, so it leaves the job as it is.
template <typename T, typename... Arguments>
std::shared_ptr<T> make_in_this_process(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [maker = getpid()](T* made) {
            if (getpid() == maker) delete made;
          }};
}

// One tensor that a script can see.
struct Slot {
  enum class Kind { kData, kDiff, kReaderDiff, kWeights, kWeightsDiff };
  Kind kind = Kind::kData;
  int index = 0;   // of a blob, of the layer that reads one, or of a parameter
  int bottom = 0;  // of that layer
};

// A net whose blobs all last, as Caffe's do.
class ScriptNet {
 public:
  // `owner` keeps the job alive.
  ScriptNet(std::shared_ptr<void> owner, Job& job, NetRunner& runner);
  ScriptNet(const ScriptNet&) = delete;
  ScriptNet& operator=(const ScriptNet&) = delete;

  const Net& net() const { return runner_.net(); }
  Job& job() { return job_; }
  BlobStore& store() { return store_; }
  BlobKeeper& keeper() { return *keeper_; }
  // The tops of DummyData that Caffe fills only once, with their values.
  const std::map<int, float>& constants() const { return constants_; }

  void plan_forward() { store_.plan_forward({.held = held_, .omitted = keeper_->data_to_omit()}); }
  // Once the job has started.
  void fill_constants();

  float forward(int first, int last);
  void backward(int first, int last);
  // A solver's pass through all layers, from the losses' weights. Returns the loss.
  float forward_and_backward(bool adds_to_param_diffs);
  Scores scores(float loss);

  const Shape& shape(int blob) const { return *store_.data_shape(store_.latest_data(blob)); }
  // A diff that was stored with another shape reads as a new one.
  void read(const Slot& slot, const Shape& shape, std::span<float> values);
  void write(const Slot& slot, const Shape& shape, std::span<const float> values);
  // The tensor's memory on the device, which also keeps the job alive.
  std::shared_ptr<std::byte> lend(const Slot& slot, const Shape& shape);

  // For a MemoryData layer: the caller's memory, for each of its tops.
  void set_records(int layer, std::vector<std::span<const float>> arrays) { records_[layer] = {std::move(arrays)}; }
  // A solver's own passes read the Input layers' blobs once, until this is called.
  void forget_inputs() { inputs_.clear(); }

  void save_weights(const std::string& file, bool as_hdf5);

 private:
  struct Records {
    std::vector<std::span<const float>> arrays;
    int64_t next_batch = 0;
  };

  Batch next_batch(int feeder);
  void keep(const Slot& slot);
  std::string key_of(const Slot& slot) const;

  std::shared_ptr<void> owner_;
  Job& job_;
  NetRunner& runner_;
  BlobStore store_;
  std::set<int> held_;  // the blobs that the script fills
  std::optional<BlobKeeper> keeper_;
  std::map<int, float> constants_;
  std::map<int, Records> records_;  // by layer
  std::map<int, Batch> inputs_;     // by feeder
};

}  // namespace cortado::python
