#pragma once

#include <array>
#include <memory>
#include <vector>

#include "layers/taped_forward.h"
#include "onnx/layer_export.h"

namespace cortado::onnx {

// A layer's forward pass, taped at each sample of the free axes. Calls that do the same thing are matched across the
// tapes, which shows how their shapes and numbers follow those axes. Calls are numbered as on the tape of the set-up.
class LayerTapes {
 public:
  // Throws a UserError if the tops come about by other calls at other sizes.
  explicit LayerTapes(const LayerExport& e);
  ~LayerTapes();
  LayerTapes(const LayerTapes&) = delete;
  LayerTapes& operator=(const LayerTapes&) = delete;

  const TapedForward& at_set_up() const { return forward(0); }
  // Whether a top depends on the call. The other methods are for such calls only.
  bool is_needed(int call) const { return matches_[0][call] >= 0; }
  Dims result_dims(int call) const;
  Dim integer(int call, size_t i) const;
  Dim::Samples<double> number(int call, size_t operand) const;

 private:
  class Run;

  const TapedForward& forward(size_t sample) const;
  const Call& call_in(size_t sample, int call) const { return forward(sample).tape().calls()[matches_[sample][call]]; }
  void match(size_t sample);

  Dim::Samples<std::shared_ptr<const Run>> runs_;  // samples with the same bottoms share one
  Dim::Samples<std::vector<int>> matches_;         // for each call, its number on that tape, or -1
};

}  // namespace cortado::onnx
