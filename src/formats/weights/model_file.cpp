#include "formats/weights/model_file.h"

#include <filesystem>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "formats/file_kind.h"
#include "formats/hdf5.h"
#include "formats/prototxt/upgrade.h"
#include "formats/weights/blob_encoding.h"
#include "formats/weights/hdf5_model.h"
#include "formats/weights/model_seal.h"
#include "formats/weights/safetensors.h"
#include "formats/wire.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using Net = caffe::NetParameter;

// Outside the schema, since a prototxt cannot give it. Only a model with Cortado's header has it.
constexpr int kClassNameField = 1997;

// The three fields that every fork leaves alone, in each age of the schema.
enum class Age { kV0, kV1, kModern };
struct LayerFields {
  int name, type, blobs;
};
template <typename Layer>
constexpr LayerFields kFieldsOf{Layer::kNameFieldNumber, Layer::kTypeFieldNumber, Layer::kBlobsFieldNumber};

void decode_layer(std::string_view message, Age age, StoredLayer& layer) {
  const LayerFields fields = age == Age::kV0   ? kFieldsOf<caffe::V0LayerParameter>
                             : age == Age::kV1 ? kFieldsOf<caffe::V1LayerParameter>
                                               : kFieldsOf<caffe::LayerParameter>;
  while (!message.empty()) {
    const wire::Field field = wire::take_field(message);
    if (field.is_bytes(fields.name)) {
      layer.name = field.bytes;
    } else if (field.is_bytes(fields.blobs)) {
      layer.blobs.push_back(decode_blob(field.bytes));
    } else if (field.is_bytes(fields.type)) {
      layer.type = age == Age::kV0 ? modern_layer_type(std::string(field.bytes)) : std::string(field.bytes);
    } else if (age == Age::kV1 && field.is_integer(fields.type)) {
      layer.type = modern_layer_type(static_cast<int>(field.integer));
    } else if (age == Age::kV1 && field.is_bytes(caffe::V1LayerParameter::kLayerFieldNumber)) {
      decode_layer(field.bytes, Age::kV0, layer);
    }
  }
}

std::string best_test_in(std::string_view header) {
  while (!header.empty()) {
    const wire::Field field = wire::take_field(header);
    if (field.is_bytes(caffe::ModelHeader::kBestTestFieldNumber)) return std::string(field.bytes);
  }
  return {};
}

Weights decode_model(std::string_view message) {
  if (message.starts_with(wire::integer_field(Net::kNameFieldNumber, 0)[0]))
    throw UserError("it does not start like one");
  Weights weights;
  const bool has_header = check_seal(message);
  while (!message.empty()) {
    const wire::Field field = wire::take_field(message);
    if (field.is_bytes(Net::kNameFieldNumber)) weights.net_name = field.bytes;
    if (field.is_bytes(Net::kModelHeaderFieldNumber)) weights.best_test = best_test_in(field.bytes);
    if (has_header && field.is_bytes(kClassNameField)) weights.class_names.emplace_back(field.bytes);
    if (!field.is_bytes(Net::kLayerFieldNumber) && !field.is_bytes(Net::kLayersFieldNumber)) continue;
    if (weights.layers.size() == kMaxStoredLayers) throw UserError("it has more than {} layers", kMaxStoredLayers);
    StoredLayer& layer = weights.layers.emplace_back();
    try {
      decode_layer(field.bytes, field.number == Net::kLayerFieldNumber ? Age::kModern : Age::kV1, layer);
    } catch (const UserError& error) {
      throw layer.name.empty() ? error : error.within(fmt::format("layer '{}'", layer.name));
    }
  }
  if (!has_header && weights.layers.empty()) throw UserError("the file holds no layers");
  return weights;
}

void write_layer(const StoredLayer& layer, const ByteSink& sink) {
  caffe::LayerParameter definition = layer.definition != nullptr ? *layer.definition : caffe::LayerParameter();
  definition.clear_source_map();
  definition.clear_blobs();
  definition.set_name(layer.name);
  definition.set_type(layer.type);
  const std::string head = definition.SerializePartialAsString();

  constexpr int kBlobs = caffe::LayerParameter::kBlobsFieldNumber;
  const std::vector<EncodedBlob> blobs(layer.blobs.begin(), layer.blobs.end());
  uint64_t size = head.size();
  for (const EncodedBlob& blob : blobs) size += blob.size_as_field(kBlobs);
  sink(wire::bytes_header(Net::kLayerFieldNumber, size));
  sink(head);
  for (const EncodedBlob& blob : blobs) blob.write_as_field(kBlobs, sink);
}

}  // namespace

Weights parse_weights(std::string_view binary_model, const std::string& file) {
  try {
    return decode_model(binary_model);
  } catch (const UserError& error) {
    throw unreadable(StoredKind::kModel, binary_model, file, error);
  }
}

std::string weights_file_at(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return path;
  std::string file = (std::filesystem::path(path) / "model.safetensors").string();
  if (path_exists(file)) return file;
  throw UserError(Location{path}, "expected weights, but this is a directory without a model.safetensors")
      .hint("name the file in it; give the parts of a split model with commas between them");
}

Weights read_weights(const std::string& path) {
  const std::string file = weights_file_at(path);
  if (is_safetensors(read_file_start(file, kContentSampleBytes), file)) return read_safetensors(file);
  return is_hdf5_file(file) ? read_hdf5_model(file) : parse_weights(read_file(file), file);
}

void write_weights(const std::string& path, const Weights& weights) {
  if (weights.format == FileFormat::kHdf5) return write_hdf5_model(path, weights);
  AtomicFile file(path);
  ModelSeal seal;
  const ByteSink sink = [&](std::string_view bytes) {
    seal.add(bytes);
    file.write(bytes);
  };
  sink(wire::bytes_field(Net::kNameFieldNumber, weights.net_name));
  sink(ModelSeal::header(weights.layers.size(), weights.best_test));
  for (const std::string& name : weights.class_names) sink(wire::bytes_field(kClassNameField, name));
  for (const StoredLayer& layer : weights.layers) write_layer(layer, sink);
  file.write(seal.trailer());
  file.commit();
}

}  // namespace cortado
