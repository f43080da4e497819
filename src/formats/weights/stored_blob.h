#pragma once

#include <string>
#include <vector>

#include "cortado/shape.h"
#include "formats/caffe_fwd.h"

namespace cortado {

enum class FileFormat { kBinaryProto, kHdf5 };

// An array as a file holds it. Whatever the type in the file, the values are floats, as many as the shape counts.
struct StoredBlob {
  Shape shape;
  std::vector<float> data;
  std::vector<float> diff;    // empty, or as long as `data`
  bool legacy_shape = false;  // given as num, channels, height and width, so always of four axes
  // Owned by an earlier layer. A binary model repeats such a blob. An HDF5 model leaves it out, and it is read back
  // with this flag and nothing else.
  bool shared = false;
  // From another framework, where a 1 x 1 convolution may be a matrix: axes of 1 at the end of a shape do not count.
  bool loose_shape = false;

  // Whether it can fill a blob of shape `target`. A legacy shape is compared with the target padded with 1s on the
  // left.
  bool fits(const Shape& target) const;
};

// A file that holds one BlobProto, such as an image mean or an infogain matrix.
StoredBlob read_blob_file(const std::string& path);
void write_blob_file(const std::string& path, const StoredBlob& blob);

// For blobs inside other messages. Throws a UserError if the values do not fill the shape.
StoredBlob from_proto(const caffe::BlobProto& proto);
void to_proto(const StoredBlob& blob, caffe::BlobProto& proto);

}  // namespace cortado
