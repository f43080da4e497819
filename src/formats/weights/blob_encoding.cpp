#include "formats/weights/blob_encoding.h"

#include <bit>
#include <optional>

#include "formats/file_kind.h"
#include "formats/float_bytes.h"
#include "formats/wire.h"

namespace cortado {
namespace {

static_assert(std::endian::native == std::endian::little, "stored values are copied as they are");

// BlobProto's fields. 1 to 4 are the legacy axes, and those from 10 on are NVCaffe's.
enum BlobField { kData = 5, kDiff = 6, kShape = 7, kDoubleData = 8, kDoubleDiff = 9, kRawType = 10, kRawData = 12 };
enum NumberType : uint64_t { kDouble = 0, kFloat = 1, kHalf = 2 };

void append_values(std::vector<float>& values, std::string_view bytes, uint64_t type) {
  if (type > kHalf) throw UserError("a blob's values are of NVCaffe's type {}, which is no floating-point type", type);
  const FloatFormat format = type == kDouble  ? FloatFormat::kF64
                             : type == kFloat ? FloatFormat::kF32
                                              : FloatFormat::kF16;
  if (bytes.size() % width_of(format) != 0) throw UserError("a blob ends in the middle of a value");
  append_floats(values, bytes, format);
}

void append_dims(std::vector<int64_t>& dims, std::string_view shape) {
  const auto append = [&](uint64_t dim) {
    if (dims.size() == Shape::kMaxAxes) throw UserError("a blob has more than {} axes", Shape::kMaxAxes);
    dims.push_back(static_cast<int64_t>(dim));
  };
  while (!shape.empty()) {
    wire::Field field = wire::take_field(shape);
    if (field.is_integer(1)) append(field.integer);
    while (field.is_bytes(1) && !field.bytes.empty()) append(wire::take_varint(field.bytes));
  }
}

std::string_view bytes_of(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

// Tells what a binary file holds, by the first field that only one kind of file has.
std::optional<StoredKind> guess_kind(std::string_view bytes) {
  try {
    for (bool first_is_integer = false; !bytes.empty();) {
      const wire::Field field = wire::take_field(bytes);
      first_is_integer = first_is_integer || field.is_integer(1);
      if (field.is_bytes(100) || field.is_bytes(1998)) return StoredKind::kModel;
      if (field.is_bytes(2)) return first_is_integer ? StoredKind::kSolverState : StoredKind::kModel;
      if (field.is_integer(2) || field.is_bytes(kData) || field.is_bytes(kShape)) return StoredKind::kBlob;
    }
  } catch (const UserError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

const char* name_of(StoredKind kind) {
  constexpr const char* kNames[] = {"weights (a .caffemodel)", "a solver state (a .solverstate)",
                                    "one blob (a .binaryproto)"};
  return kNames[static_cast<int>(kind)];
}

}  // namespace

StoredBlob decode_blob(std::string_view message) {
  StoredBlob blob;
  std::vector<int64_t> dims, legacy_dims(4);
  std::vector<float> double_data;
  std::string_view raw_data;
  uint64_t raw_type = kDouble;
  std::optional<int64_t> fifth_axis;  // C3D 1.0 has one under the number of the data, and moves the later fields up
  while (!message.empty()) {
    const wire::Field field = wire::take_field(message);
    if (field.type == wire::Type::kVarint && field.number <= 4) {
      blob.legacy_shape = true;
      legacy_dims[field.number - 1] = static_cast<int64_t>(field.integer);
    }
    if (field.is_integer(kData)) fifth_axis = static_cast<int64_t>(field.integer);
    if (fifth_axis) {
      if (field.number == kData + 1) append_values(blob.data, field.bytes, kFloat);
      continue;
    }
    // Packed or not, a field's bytes are its values.
    if (field.number == kData) append_values(blob.data, field.bytes, kFloat);
    if (field.number == kDiff) append_values(blob.diff, field.bytes, kFloat);
    if (field.number == kDoubleData) append_values(double_data, field.bytes, kDouble);
    if (field.number == kDoubleDiff) append_values(blob.diff, field.bytes, kDouble);
    if (field.is_bytes(kShape)) append_dims(dims, field.bytes);
    if (field.is_integer(kRawType)) raw_type = field.integer;
    if (field.is_bytes(kRawData)) raw_data = field.bytes;
  }
  if (!double_data.empty()) blob.data = std::move(double_data);
  if (blob.data.empty() && !raw_data.empty()) append_values(blob.data, raw_data, raw_type);

  if (fifth_axis) {
    dims = legacy_dims;
    dims.push_back(*fifth_axis);
    legacy_dims.assign(dims.begin() + 1, dims.end());
    blob.legacy_shape = dims[0] == 1 && dims[1] == 1 && dims[2] == 1;  // a matrix or a bias
  }
  blob.shape = Shape(blob.legacy_shape ? legacy_dims : dims);
  for (const int64_t dim : blob.shape.dims()) {
    if (dim < 0 || dim > Shape::kMaxCount)
      throw UserError("a blob has the impossible shape {}", blob.shape.to_string());
  }
  if (blob.shape.count() != static_cast<int64_t>(blob.data.size())) {
    throw UserError("a blob of shape {} holds {} values", blob.shape.to_string(), blob.data.size());
  }
  if (blob.diff.size() != blob.data.size()) blob.diff.clear();
  return blob;
}

EncodedBlob::EncodedBlob(const StoredBlob& blob) : data_(bytes_of(blob.data)), diff_(bytes_of(blob.diff)) {
  CORTADO_ASSERT(blob.shape.count() == static_cast<int64_t>(blob.data.size()));
  if (blob.legacy_shape) {
    CORTADO_ASSERT(blob.shape.rank() == 4);
    for (int axis = 0; axis < 4; ++axis) before_data_ += wire::integer_field(axis + 1, blob.shape[axis]);
  } else {
    std::string dims;
    for (const int64_t dim : blob.shape.dims()) dims += wire::varint(dim);
    before_data_ = wire::bytes_field(kShape, dims.empty() ? "" : wire::bytes_field(1, dims));
  }
  if (!data_.empty()) before_data_ += wire::bytes_header(kData, data_.size());
  if (!diff_.empty()) before_diff_ = wire::bytes_header(kDiff, diff_.size());
}

uint64_t EncodedBlob::size() const { return before_data_.size() + data_.size() + before_diff_.size() + diff_.size(); }

void EncodedBlob::write(const ByteSink& sink) const {
  sink(before_data_);
  sink(data_);
  sink(before_diff_);
  sink(diff_);
}

uint64_t EncodedBlob::size_as_field(int number) const { return wire::bytes_header(number, size()).size() + size(); }

void EncodedBlob::write_as_field(int number, const ByteSink& sink) const {
  sink(wire::bytes_header(number, size()));
  write(sink);
}

UserError unreadable(StoredKind expected, std::string_view bytes, const std::string& file, const UserError& cause) {
  if (const std::string_view foreign = foreign_model_kind(bytes); !foreign.empty()) {
    return UserError(Location{file}, "expected {}, but this file is {}", name_of(expected), foreign)
        .hint(expected == StoredKind::kModel ? kForeignModelHint : "");
  }
  const std::optional<StoredKind> kind = guess_kind(bytes);
  const std::string content = describe_content(bytes);
  const bool is_other_kind = kind && kind != expected && content == "binary data";
  if (kind == expected || (!kind && content == "binary data")) {
    return cause.within(fmt::format("cannot read {}", name_of(expected))).at({file});
  }
  return UserError(Location{file}, "expected {}, but this file {}", name_of(expected),
                   is_other_kind ? fmt::format("holds {}", name_of(*kind)) : "is " + content)
      .hint(is_other_kind || content == "text"
                ? "are the files swapped? --model and --solver take a prototxt, --weights a .caffemodel, and "
                  "--snapshot a .solverstate"
                : "");
}

void check_format_version(uint32_t version) {
  if (version > kStoredFormatVersion) {
    throw UserError("the file is of format version {}, and this release reads up to {}", version, kStoredFormatVersion)
        .hint("use the release of Cortado that wrote it, or a later one");
  }
}

}  // namespace cortado
