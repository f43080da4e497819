// How a BlobStore's values get to the host and back.

#include <algorithm>

#include "job/blob_store.h"

namespace cortado {

void BlobStore::download(const std::string& key, std::span<float> values) {
  Engine& engine = runner_.engine();
  engine.backend().download(engine.reserve_state(key, std::ssize(values)), std::as_writable_bytes(values));
}

void BlobStore::upload(const std::string& key, std::span<const float> values) {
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
  if (values.empty()) {
    throw UserError("'{}' is {}, but every axis needs a size of at least 1", net().blobs()[blob].name,
                    shape.to_string());
  }
  upload(data_key(net(), blob), values);
  data_[blob] = shape;
  name_of(blob).data = blob;
}

void BlobStore::write_diff(int blob, const Shape& shape, std::span<const float> values) {
  CORTADO_ASSERT(shape.count() == std::ssize(values) && !values.empty());
  upload(diff_key(net(), blob), values);
  diffs_[blob] = shape;
  name_of(blob).diff = blob;
}

void BlobStore::clear_param_diffs() {
  for (int param = 0; param < std::ssize(net().params()); ++param) {
    upload(param_diff_key(net(), param), std::vector<float>(net().params()[param].shape.count()));
  }
  for (auto& entry : param_mirrors_) std::ranges::fill(entry.second.diff(), 0);
}

HostBlob& BlobStore::mirror(int blob) {
  Name& name = name_of(blob);
  if (!name.mirror) {
    name.mirror.emplace();
    download_mirror(name);
  }
  return *name.mirror;
}

HostBlob& BlobStore::param_mirror(int param) {
  const auto [entry, is_new] = param_mirrors_.try_emplace(param, net().params().at(param).shape);
  if (is_new) download_param_mirror(param, entry->second);
  return entry->second;
}

void BlobStore::download_mirror(Name& name) {
  CORTADO_ASSERT(has_data(name.data));
  name.mirror->reshape(*data_[name.data]);
  download(data_key(net(), name.data), name.mirror->data());
  if (diffs_[name.diff] == data_[name.data]) {
    download(diff_key(net(), name.diff), name.mirror->diff());
  } else {
    std::ranges::fill(name.mirror->diff(), net().blobs()[name.data].loss_weight);
  }
}

void BlobStore::download_param_mirror(int param, HostBlob& mirror) {
  std::ranges::copy(runner_.engine().read_state(net().params()[param].key), mirror.data().begin());
  download(param_diff_key(net(), param), mirror.diff());
}

void BlobStore::download_mirrors() {
  for (auto& entry : names_) {
    if (entry.second.mirror) download_mirror(entry.second);
  }
  for (auto& [param, mirror] : param_mirrors_) download_param_mirror(param, mirror);
}

void BlobStore::upload_mirrors() {
  for (auto& entry : names_) {
    Name& name = entry.second;
    if (!name.mirror) continue;
    write_data(name.data, name.mirror->shape(), name.mirror->data());
    write_diff(name.diff, name.mirror->shape(), name.mirror->diff());
  }
  for (auto& [index, mirror] : param_mirrors_) {
    const Parameter& param = net().params()[index];
    if (mirror.shape().count() != param.shape.count()) {
      const Shape given = mirror.shape();
      mirror.reshape(param.shape);
      download_param_mirror(index, mirror);
      throw UserError("blob {} of layer '{}' is {}, and cannot become {}", param.index,
                      net().layers()[param.layer].name, param.shape.to_string(), given.to_string());
    }
    runner_.engine().write_state(param.key, mirror.data());
    upload(param_diff_key(net(), index), mirror.diff());
  }
}

}  // namespace cortado
