#pragma once

#include <optional>
#include <span>

#include "backends/cuda/device.h"
#include "backends/cuda/epilogue_layout.h"
#include "backends/cuda/map_source.h"

namespace cortado::cuda {

// The MapOp of a fusion, as text for the end of a convolution's kernel. That of a lone convolution stores its result.
class Epilogue {
 public:
  Epilogue(const BoundPlan& bound, std::span<const Op> fusion, const EpilogueSizer& size);

  // The part of the text that defines EpilogueThread.
  static std::string prelude();
  // It defines Arguments, kWidth, kUnroll, EpilogueThread and run_epilogue().
  const std::string& text() const { return text_; }
  int width() const { return width_; }
  int unroll() const { return unroll_; }
  // The first kMostPrefetches.
  const std::vector<EpilogueStream>& streams() const { return streams_; }
  // A block stays within one section: an image, or the whole batch.
  int sections() const { return sections_; }
  int section_pixels() const { return section_pixels_; }
  EpilogueLayout layout(int block_channels) const { return {channels_, block_channels, results_by_image_ ? 1 : 0}; }
  // Takes the start of the workspace for the convolution's own use. Null if that is too small.
  std::byte* set_aside(int64_t bytes);
  // How many blocks may share a section, as far as the workspace holds their partial results.
  int most_splits() const;

  // Runs `kernel` of `text`, whose one argument is a struct of `own` and Arguments, and then merges what it reduced.
  Launch launch(Device& device, const std::string& text, const Kernel& kernel, dim3 grid, int threads,
                std::span<const std::byte> own) const;

 private:
  int64_t partial_bytes_per_split() const;

  MapSource source_;
  std::string text_;
  std::span<std::byte> workspace_;
  std::vector<EpilogueStream> streams_;
  int width_ = 0, unroll_ = 0, channels_ = 0, sections_ = 1, section_pixels_ = 0;
  bool results_by_image_ = false;
};

// All ops of a fusion as one kernel. The ops and their BoundPlan must outlive it.
class FusedKernel {
 public:
  virtual ~FusedKernel() = default;
  // Empty if it does not cover the fusion after all.
  virtual const std::string& text() const = 0;
  // Ways to launch that one text, the likeliest to be fastest first.
  virtual int variants() const = 0;
  // Nothing if the variant does not fit.
  virtual std::optional<Launch> launch(Device& device, int variant) const = 0;
};

inline Family family_of(const char* name, const FusedKernel& kernel, Device& device) {
  return {name, [&] { return kernel.variants(); }, [&](int variant) { return kernel.launch(device, variant); },
          kernel.variants()};
}

}  // namespace cortado::cuda
