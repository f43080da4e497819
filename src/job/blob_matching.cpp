#include "job/blob_matching.h"

#include <algorithm>

#include "layers/batch_norm.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

constexpr const char* kRename = "to start this layer from its fillers, give it another name in the net";

bool has_bias_term_field(const caffe::LayerParameter& layer) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  caffe::LayerParameter::GetReflection()->ListFields(layer, &fields);
  return std::any_of(fields.begin(), fields.end(), [](const auto* field) {
    return field->message_type() != nullptr && field->message_type()->FindFieldByName("bias_term") != nullptr;
  });
}

// Renaming the layer would throw trained weights away, so a field that explains the count is named first.
std::string explain_count(const NetLayer& layer, size_t stored) {
  const size_t wanted = layer.params.size();
  if (std::string fork = explain_batch_norm_blobs(*layer.definition, stored, wanted); !fork.empty()) return fork;
  const auto form = layer.layer->traits().channel_affine;
  const bool may_have_bias = form ? form->scale && !form->mean : has_bias_term_field(*layer.definition);
  if (!may_have_bias || stored == 0 || std::max(stored, wanted) != std::min(stored, wanted) + 1) return kRename;
  return stored < wanted ? "these weights were saved without a bias; give the layer bias_term: false"
                         : "these weights were saved with a bias; give the layer bias_term: true";
}

// Forks store a number for each channel as C or as 1 x C x 1 x 1.
bool is_same_row(const Shape& a, const Shape& b) {
  const auto is_row = [](const Shape& shape) { return shape.rank() == 1 || shape == Shape{1, shape.count(), 1, 1}; };
  return a.count() == b.count() && is_row(a) && is_row(b);
}

}  // namespace

bool owns_blob(const Net& net, int layer, size_t blob) {
  const Parameter& param = net.params()[net.layers()[layer].params[blob].param];
  return param.layer == layer && param.index == static_cast<int>(blob);
}

std::vector<const StoredBlob*> match_blobs(const Weights& weights, const StoredLayer& stored, const std::string& file,
                                           const Net& net, int layer) {
  const NetLayer& target = net.layers()[layer];
  const std::vector<NetLayer::Use>& uses = target.params;
  bool enough = true;
  for (size_t i = stored.blobs.size(); i < uses.size(); ++i) {
    enough = enough && weights.format == FileFormat::kHdf5 && !owns_blob(net, layer, i);
  }
  if (!enough || stored.blobs.size() > uses.size()) {
    throw UserError(Location{file}, "layer '{}' has {} blobs here, but {} in the net", stored.name, stored.blobs.size(),
                    uses.size())
        .hint(explain_count(target, stored.blobs.size()));
  }

  std::vector<const StoredBlob*> blobs;
  for (const StoredBlob& blob : stored.blobs) blobs.push_back(&blob);
  reorder_batch_norm_blobs(*target.definition, weights, blobs);
  const bool is_by_channel = target.layer->traits().channel_affine.has_value();
  for (size_t i = 0; i < blobs.size(); ++i) {
    const StoredBlob& blob = *blobs[i];
    if (blob.shared || blob.fits(uses[i].shape) || (is_by_channel && is_same_row(blob.shape, uses[i].shape))) continue;
    throw UserError(Location{file}, "blob {} of layer '{}' is {} here, but {} in the net", i, stored.name,
                    blob.shape.to_string(), uses[i].shape.to_string())
        .hint(kRename);
  }
  return blobs;
}

}  // namespace cortado
