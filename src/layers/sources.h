#pragma once

#include <string>
#include <vector>

#include "cortado/layer.h"
#include "formats/caffe_fwd.h"

// What is known of a layer from its definition, before a Net is made. Other layers stand in for a source of data under
// --shape and at inference, so a source need not be one that Cortado can run.
namespace cortado {

// The traits of the layer that the definition makes, or none if it cannot be made. A type whose name ends in "Loss" is
// a loss in any case, so that inference can leave out that of a fork.
LayerTraits traits_of(const caffe::LayerParameter& layer);

enum class SourceKind {
  kNone,        // it has bottoms, or it is a part of the model
  kInput,       // Input: what the host feeds it
  kMemory,      // MemoryData: records that a program hands over
  kSynthetic,   // DummyData: a filler's values
  kGraphs,      // GraphData
  kDatabase,    // Data
  kImageList,   // ImageData
  kImagePairs,  // DenseImageData
  kBoxes,       // AnnotatedData
  kOther,
};
SourceKind source_kind(const caffe::LayerParameter& layer);
inline bool is_source_layer(const caffe::LayerParameter& layer) { return source_kind(layer) != SourceKind::kNone; }
// The same for a layer that is known to be a source.
SourceKind source_kind_of_type(const std::string& type);

// Makes a source give tops of these shapes without reading a file: a filler's values if it has one, else what the host
// feeds it.
void stand_in_for_source(caffe::LayerParameter& layer, const std::vector<Shape>& shapes);

}  // namespace cortado
