#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cortado/host_layer.h"
#include "net/net.h"

namespace cortado {

// The host's share of one layer of a Net, with the blobs that it works on: a whole HostLayer, or the assistant of a
// HostAssistedLayer. Either way, the host's tops reach the Program as the layer's feeds.
class HostedLayer {
 public:
  // Sets the layer up. Null for a layer that has no work for the host. A `substitute` does all its work instead.
  static std::shared_ptr<HostedLayer> set_up(const NetLayer& layer, const std::vector<Shape>& bottoms,
                                             const NetOptions& options,
                                             std::unique_ptr<HostLayer> substitute = nullptr);

  // Whether the host does all of the layer's work, so that the feeds are the tops.
  bool is_whole() const { return is_whole_; }
  // The host sees the layer's bottoms from this one on.
  int first_bottom() const { return first_bottom_; }
  bool passes_gradient(int bottom) const;

  // As set_up left them.
  const std::vector<TensorSpec>& first_specs() const { return first_specs_; }
  const std::vector<HostTensor>& first_params() const { return first_params_; }

  // The caller fills the bottoms and the params before forward, and the tops' diffs before backward.
  HostPass& blobs() { return blobs_; }
  // Only calls the layer's reshape, and returns its tops.
  std::vector<TensorSpec> reshape(const std::vector<Shape>& bottoms);
  // The tops take over the memory of a `spare` batch.
  Batch forward(int64_t pass, Batch spare = {});
  void backward(std::vector<bool> propagate_down);

 private:
  HostedLayer(HostLayer& layer, const Random& random) : layer_(layer), random_(random) {}
  std::vector<TensorSpec> top_specs() const;
  template <typename Call>
  void call_layer(Call call);

  HostLayer& layer_;
  std::unique_ptr<HostLayer> substitute_;
  Random random_;
  HostPass blobs_;
  bool is_whole_ = true;
  int first_bottom_ = 0;
  std::vector<TensorSpec> first_specs_;
  std::vector<HostTensor> first_params_;
};

inline bool runs_on_host(const NetLayer& layer) { return layer.hosted && layer.hosted->is_whole(); }

// A host layer without bottoms or weights needs nothing from the device, so it can run before its pass starts.
// It does not read ahead, and a seek moves only its seed.
std::unique_ptr<Source> make_host_source(const NetLayer& layer);

}  // namespace cortado
