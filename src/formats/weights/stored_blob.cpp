#include "formats/weights/stored_blob.h"

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "formats/weights/blob_encoding.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

Shape without_last_ones(const Shape& shape) {
  int rank = shape.rank();
  while (rank > 0 && shape[rank - 1] == 1) --rank;
  return shape.sub(0, rank);
}

}  // namespace

bool StoredBlob::fits(const Shape& target) const {
  if (loose_shape) return without_last_ones(shape) == without_last_ones(target);
  if (!legacy_shape) return shape == target;
  const bool is_c3d_bias = target == Shape{1, 1, 1, 1, target.count()};
  if (is_c3d_bias) return target == Shape{1}.append(shape);
  return target.rank() <= 4 && shape == Shape(std::vector<int64_t>(4 - target.rank(), 1)).append(target);
}

StoredBlob read_blob_file(const std::string& path) {
  const std::string bytes = read_file(path);
  try {
    return decode_blob(bytes);
  } catch (const UserError& error) {
    throw unreadable(StoredKind::kBlob, bytes, path, error);
  }
}

void write_blob_file(const std::string& path, const StoredBlob& blob) {
  AtomicFile file(path);
  EncodedBlob(blob).write([&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

StoredBlob from_proto(const caffe::BlobProto& proto) { return decode_blob(proto.SerializeAsString()); }

void to_proto(const StoredBlob& blob, caffe::BlobProto& proto) {
  proto.Clear();
  if (blob.legacy_shape) {
    proto.set_num(static_cast<int>(blob.shape[0]));
    proto.set_channels(static_cast<int>(blob.shape[1]));
    proto.set_height(static_cast<int>(blob.shape[2]));
    proto.set_width(static_cast<int>(blob.shape[3]));
  } else {
    proto.mutable_shape()->mutable_dim()->Add(blob.shape.dims().begin(), blob.shape.dims().end());
  }
  proto.mutable_data()->Add(blob.data.begin(), blob.data.end());
  proto.mutable_diff()->Add(blob.diff.begin(), blob.diff.end());
}

}  // namespace cortado
