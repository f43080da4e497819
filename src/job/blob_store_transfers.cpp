// How a BlobStore's values get to the host and back.

#include "job/blob_store.h"

namespace cortado {

void BlobStore::download(const std::string& key, std::span<float> values) {
  if (values.empty()) return;
  Engine& engine = runner_.engine();
  engine.backend().download(engine.reserve_state(key, std::ssize(values)), std::as_writable_bytes(values));
}

void BlobStore::upload(const std::string& key, std::span<const float> values) {
  if (values.empty()) return;
  Engine& engine = runner_.engine();
  engine.backend().upload(engine.reserve_state(key, std::ssize(values)), std::as_bytes(values));
}

HostTensor BlobStore::read_data(int blob) {
  CORTADO_ASSERT(has_data(blob));
  HostTensor tensor({*data_[blob]});
  download(data_key(net(), blob), tensor.as<float>());
  return tensor;
}

HostTensor BlobStore::read_diff(int blob) {
  CORTADO_ASSERT(has_diff(blob));
  HostTensor tensor({*diffs_[blob]});
  download(diff_key(net(), blob), tensor.as<float>());
  return tensor;
}

std::vector<float> BlobStore::read_param_diff(int param) {
  std::vector<float> values(net().params().at(param).shape.count());
  download(param_diff_key(net(), param), values);
  return values;
}

void BlobStore::write_data(int blob, const Shape& shape, std::span<const float> values) {
  CORTADO_ASSERT(shape.count() == std::ssize(values));
  const NetLayer& producer = net().layers()[net().blobs()[blob].producer];
  if (values.empty() && producer.bottoms.empty() && !producer.hosted) {
    throw UserError("'{}' is {}, but every axis needs a size of at least 1", net().blobs()[blob].name,
                    shape.to_string());
  }
  upload(data_key(net(), blob), values);
  data_[blob] = shape;
  name_of(blob).data = blob;
}

void BlobStore::write_diff(int blob, const Shape& shape, std::span<const float> values) {
  CORTADO_ASSERT(shape.count() == std::ssize(values));
  upload(diff_key(net(), blob), values);
  diffs_[blob] = shape;
  name_of(blob).diff = blob;
}

void BlobStore::clear_param_diffs() {
  for (int param = 0; param < std::ssize(net().params()); ++param) {
    upload(param_diff_key(net(), param), std::vector<float>(net().params()[param].shape.count()));
  }
}

std::optional<Shape> BlobStore::reader_diff_shape(const BlobReader& reader) const {
  const auto found = reader_diffs_.find(reader);
  return found == reader_diffs_.end() ? std::nullopt : std::optional(found->second);
}

void BlobStore::write_reader_diff(const BlobReader& reader, const Shape& shape, std::span<const float> values) {
  CORTADO_ASSERT(shape.count() == std::ssize(values));
  upload(reader_diff_key(net(), reader), values);
  reader_diffs_[reader] = shape;
}

}  // namespace cortado
