#include "layers/sources.h"

#include <map>
#include <string>

#include "layers/builtin.h"

namespace cortado {
namespace {

void write_shapes(const std::vector<Shape>& shapes, google::protobuf::RepeatedPtrField<caffe::BlobShape>& list) {
  list.Clear();
  for (const Shape& shape : shapes) list.Add()->mutable_dim()->Add(shape.dims().begin(), shape.dims().end());
}

}  // namespace

LayerTraits traits_of(const LayerParameter& layer) {
  LayerTraits traits;
  try {
    traits = make_layer(layer)->traits();
  } catch (const UserError&) {
    traits = {};  // the Net reports the mistake, if the layer stays
  }
  if (layer.type().ends_with("Loss")) traits.role = LayerTraits::Role::kLoss;
  return traits;
}

SourceKind source_kind_of_type(const std::string& type) {
  static const std::map<std::string, SourceKind> kKinds = {{"Input", SourceKind::kInput},
                                                           {"MemoryData", SourceKind::kMemory},
                                                           {"DummyData", SourceKind::kSynthetic},
                                                           {"GraphData", SourceKind::kGraphs},
                                                           {"Data", SourceKind::kDatabase},
                                                           {"ImageData", SourceKind::kImageList},
                                                           {"DenseImageData", SourceKind::kImagePairs},
                                                           {"AnnotatedData", SourceKind::kBoxes}};
  const auto found = kKinds.find(type);
  return found == kKinds.end() ? SourceKind::kOther : found->second;
}

SourceKind source_kind(const LayerParameter& layer) {
  if (layer.bottom_size() > 0) return SourceKind::kNone;
  if (const SourceKind kind = source_kind_of_type(layer.type()); kind != SourceKind::kOther) return kind;
  return traits_of(layer).role == LayerTraits::Role::kWeights ? SourceKind::kNone : SourceKind::kOther;
}

void stand_in_for_source(LayerParameter& layer, const std::vector<Shape>& shapes) {
  if (source_kind(layer) == SourceKind::kSynthetic) {
    caffe::DummyDataParameter resized;
    *resized.mutable_data_filler() = layer.dummy_data_param().data_filler();
    write_shapes(shapes, *resized.mutable_shape());
    *layer.mutable_dummy_data_param() = resized;
  } else {
    layer.set_type("Input");
    write_shapes(shapes, *layer.mutable_input_param()->mutable_shape());
  }
}

}  // namespace cortado
