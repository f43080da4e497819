#pragma once

#include <optional>
#include <span>
#include <string>

#include "backends/cuda/epilogue.h"

namespace cortado::cuda::hopper {

// One or two 1 x 1 convolutions and their epilogue as one kernel. The fusion may start with a prologue.
class FusedProduct final : public FusedKernel {
 public:
  FusedProduct(const BoundPlan& bound, std::span<const Op> fusion);

  const std::string& text() const override { return text_; }
  // They split shared memory in different ways.
  int variants() const override;
  std::optional<Launch> launch(Device& device, int variant) const override;

 private:
  int element_bytes() const { return static_cast<int>(size_of(dtype_)); }
  int epilogue_threads() const;
  // What the kernel fetches as the pixels of a product.
  const View& fetched(size_t part) const;

  const BoundPlan& bound_;
  const Op* prologue_;  // or null
  std::span<const Op> products_;
  DType dtype_;
  bool has_transposed_weights_, reduces_;
  int block_channels_, columns_;
  Epilogue epilogue_;
  PrologueSource prologue_source_;
  std::string text_;
};

}  // namespace cortado::cuda::hopper
