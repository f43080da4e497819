#pragma once

#include <map>
#include <vector>

#include "net/walk.h"

namespace cortado {

// Mixup and CutMix, as a part of the trace of a net whose file knows nothing of them.
//
// Each sample is mixed with its mirror in the batch, the first with the last. Each loss is traced twice, for the
// samples' own targets and for their partners', and the two are weighed by the samples' shares. So any loss serves,
// with all its options. A sample's own share is always the larger, so scores such as Accuracy keep their meaning.
class Mixing {
 public:
  static bool is_asked_for(const MixOptions& options);

  // The net's layers must be set up. Refuses a net in which mixing would teach the wrong thing.
  explicit Mixing(const Net& net);

  // In place of trace_forward and trace_backward, for every layer.
  void forward(Walk& walk, Frame& frame, const std::vector<Shape>& carry_shapes) const;
  void backward(Walk& walk, Frame& frame) const;

 private:
  struct Draw;

  void find_inputs(const Net& net);
  void find_targets(const Net& net);
  Draw draw(Walk& walk) const;
  Value mixed(Walk& walk, Value inputs) const;
  // Runs `trace` while the layer's targets are those of the partners.
  void with_partners(Walk& walk, int layer, const std::function<void()>& trace) const;

  MixOptions options_;
  int inputs_ = -1;                          // the blob that is mixed
  std::map<int, std::vector<int>> targets_;  // the blobs that each loss compares with, by its layer
  std::vector<float> mixup_shares_, cutmix_shares_;
};

}  // namespace cortado
