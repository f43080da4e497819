#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "ir/target.h"
#include "net/net.h"

namespace cortado {

class Backend;
class Engine;

struct ProbeOptions {
  Target target;
  int64_t budget_bytes = 0;
  TraceOptions trace;
  // What to bring back besides the loss and the parameters' gradients, from Net::blobs().
  std::vector<int> blobs, blob_gradients;
};

// Runs the same pass of a Net again and again, on one batch and with the same random numbers, and brings its values
// to the host. For checks, not for speed. The parameters start from their fillers.
class NetProbe {
 public:
  // By index in the Net. A gradient that the pass does not have is left out.
  struct Result {
    float loss = 0;
    std::map<int, std::vector<float>> blobs, blob_gradients, param_gradients;
  };

  // `batches` has an entry for each feeder. Those of sources are filled here.
  NetProbe(const Net& net, Backend& backend, const ProbeOptions& options, std::vector<Batch> batches);
  NetProbe(const NetProbe&) = delete;
  NetProbe& operator=(const NetProbe&) = delete;
  ~NetProbe();

  // Throws the UserError of a layer's check that fails.
  Result run();

  const Shape& blob_shape(int blob) const { return blob_shapes_.at(blob); }  // for this batch
  // The values that a feeder gives, which may be changed between runs.
  std::span<float> feed(int feeder, int tensor);
  std::vector<float> read_param(int param);
  void write_param(int param, std::span<const float> values);
  int64_t allocated_bytes() const;

 private:
  const Net& net_;
  std::map<std::string, HostTensor> inputs_;
  std::vector<Shape> blob_shapes_;
  std::vector<Check> checks_;
  Result wanted_;  // with empty values
  std::unique_ptr<Engine> engine_;
};

}  // namespace cortado
