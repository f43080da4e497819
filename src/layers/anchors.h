#pragma once

#include <cmath>
#include <vector>

#include "proto/caffe.pb.h"

namespace cortado {

// A width and a height for each of a Proposal layer's anchors.
inline std::vector<float> anchor_sides(const caffe::ProposalParameter& p) {
  const auto base = static_cast<float>(p.base_size());
  std::vector<float> sides;
  for (const float ratio : p.ratio()) {
    const float width = std::round(std::sqrt(base * base / ratio)), height = std::round(width * ratio);
    for (const float scale : p.scale()) sides.insert(sides.end(), {width * scale, height * scale});
  }
  return sides;
}

}  // namespace cortado
