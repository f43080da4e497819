#pragma once

#include <cstdint>

#include "cortado/traits.h"
#include "formats/caffe_fwd.h"

// What layers do with targets: the labels, masks and values that a net's results are compared with.
namespace cortado {

// What a loss takes a target for. Where a blob has several uses, the later one in this list counts.
enum class TargetUse : uint8_t {
  kUnknown,
  kValues,
  kProbabilities,  // from 0 to 1, or a label to ignore
  kClasses,
};
TargetUse use_of_bottom(const caffe::LayerParameter& layer, const LayerTraits& traits, int bottom);

// How a bottom's values reach the layer's tops.
enum class TargetFlow : uint8_t {
  kShapeOnly,  // they do not
  kUnscaled,   // they are moved, picked or shifted, so classes stay classes
  kComputed,   // by a fixed formula, so a target stays a target
  kOther,
};
TargetFlow flow_of_bottom(const caffe::LayerParameter& layer, int bottom);

// Whether the layer puts its bottoms' samples one after another, as nets that learn from two data sets do.
bool stacks_batches(const caffe::LayerParameter& layer);

}  // namespace cortado
