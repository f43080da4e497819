#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "job/probing.h"

namespace cortado {

struct ProbeOptions {
  Target target;
  int64_t budget_bytes = 0;
  TraceOptions trace;
  std::vector<int> blobs, blob_gradients;
};

// A NetRunner with one probing_pass, which it runs again and again on one batch and with the same random numbers.
class NetProbe {
 public:
  using Result = ProbeResult;

  // `batches` has the entries of the feeders that have no source.
  NetProbe(const Net& net, Backend& backend, const ProbeOptions& options, std::vector<Batch> batches)
      : runner_({std::shared_ptr<void>(), &net}, options.target),
        kind_(runner_.add_pass("probe", probing_pass(options.trace, options.blobs, options.blob_gradients))),
        engine_(start_alone(runner_, backend, options.budget_bytes)) {
    runner_.set_host_feed([given = std::move(batches)](int feeder) { return given.at(feeder); });
    feed_ = runner_.next_feed();
  }

  Result run() {
    feed_.host_results->clear();
    Result result = probe(runner_, kind_, feed_);
    shapes_ = result.blob_shapes;
    return result;
  }

  const Shape& blob_shape(int blob) const { return shapes_.at(blob); }  // in the last run
  std::span<float> feed(int feeder, int tensor) {
    return feed_.inputs.at(runner_.net().feeders().at(feeder).names.at(tensor)).as<float>();
  }
  std::vector<float> read_param(int param) { return engine_->read_state(key_of(param)); }
  void write_param(int param, std::span<const float> values) { engine_->write_state(key_of(param), values); }
  int64_t allocated_bytes() const { return engine_->allocated_bytes(); }

 private:
  const std::string& key_of(int param) const { return runner_.net().params().at(param).key; }

  NetRunner runner_;
  int kind_;
  std::unique_ptr<Engine> engine_;
  Feed feed_;
  std::vector<Shape> shapes_;
};

}  // namespace cortado
