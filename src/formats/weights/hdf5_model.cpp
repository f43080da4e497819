#include "formats/weights/hdf5_model.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "cortado/error.h"
#include "formats/hdf5.h"
#include "formats/weights/blob_encoding.h"

namespace cortado {
namespace {

constexpr int kMaxGroupDepth = 16;
constexpr size_t kMaxBlobsInLayer = 1024;
// Bytes beside the group "data", which is all that Caffe reads. Each name ends in a zero.
constexpr const char* kClassNames = "class_names";

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// A group's name cannot hold a slash, be a dot, or be empty.
std::string group_name(const std::string& layer) {
  return layer.empty() ? "%00" : layer == "." ? "%2E" : replace_all(layer, "/", "%2F");
}

std::string layer_name(const std::string& group) {
  return group == "%00" ? "" : group == "%2E" ? "." : replace_all(group, "%2F", "/");
}

void read_blob(const Hdf5Reader& file, const std::string& group, const std::string& member, StoredLayer& layer) {
  const std::string dataset = fmt::format("{}/{}", group, member);
  size_t index = 0;
  const auto [end, error] = std::from_chars(member.data(), member.data() + member.size(), index);
  if (error != std::errc() || end != member.data() + member.size() || index >= kMaxBlobsInLayer) {
    throw UserError(Location{file.path()}, "'data/{}' is no blob of a Caffe model, whose blobs are named 0, 1, ...",
                    dataset);
  }
  layer.blobs.resize(std::max(layer.blobs.size(), index + 1), StoredBlob{.shared = true});
  StoredBlob& blob = layer.blobs[index];
  blob = {file.shape("data/" + dataset), file.read("data/" + dataset)};
  if (file.has("diff/" + dataset) && file.shape("diff/" + dataset) == blob.shape)
    blob.diff = file.read("diff/" + dataset);
}

// Caffe stores a layer named "conv1/bn" inside the group of "conv1".
void read_layer(const Hdf5Reader& file, const std::string& group, int depth, Weights& weights) {
  if (depth > kMaxGroupDepth || weights.layers.size() >= kMaxStoredLayers) {
    throw UserError(Location{file.path()}, "the model has too many layers, or groups that are nested too deep");
  }
  const size_t index = weights.layers.size();
  weights.layers.push_back({layer_name(group)});
  for (const std::string& member : file.list("data/" + group)) {
    const std::string inner = fmt::format("{}/{}", group, member);
    if (file.is_group("data/" + inner)) {
      read_layer(file, inner, depth + 1, weights);
    } else {
      read_blob(file, group, member, weights.layers[index]);
    }
  }
}

}  // namespace

Weights read_hdf5_model(const std::string& path) {
  const Hdf5Reader file(path);
  if (!file.is_group("data")) {
    if (file.is_group("model_weights") || file.is_group("layers")) {
      throw UserError(Location{path}, "this HDF5 file holds a Keras model, not Caffe's weights")
          .hint(kForeignModelHint);
    }
    throw UserError(Location{path}, "this HDF5 file holds no Caffe weights: it has no group named 'data'")
        .hint(file.has("learned_net") ? "it is a solver state, which goes to --snapshot" : "");
  }
  Weights weights{.format = FileFormat::kHdf5};
  for (const std::string& group : file.list("data")) read_layer(file, group, 0, weights);
  std::istringstream names(file.has(kClassNames) ? file.read_bytes(kClassNames) : "");
  for (std::string name; std::getline(names, name, '\0');) weights.class_names.push_back(name);
  return weights;
}

void write_hdf5_model(const std::string& path, const Weights& weights) {
  Hdf5Writer file(path, /*with_checksums=*/true);
  file.add_group("data");
  for (const StoredLayer& layer : weights.layers) {
    const std::string group = group_name(layer.name);
    file.add_group("data/" + group);
    for (size_t i = 0; i < layer.blobs.size(); ++i) {
      const StoredBlob& blob = layer.blobs[i];
      if (!blob.shared) file.write(fmt::format("data/{}/{}", group, i), blob.shape, blob.data);
      if (blob.diff.empty()) continue;
      // A group that is made on the way would record the time, and equal weights would give different files.
      file.add_group("diff");
      file.add_group("diff/" + group);
      file.write(fmt::format("diff/{}/{}", group, i), blob.shape, blob.diff);
    }
  }
  std::string names;
  for (const std::string& name : weights.class_names) names += name + '\0';
  if (!names.empty()) file.write_bytes(kClassNames, names);
  file.commit();
}

}  // namespace cortado
