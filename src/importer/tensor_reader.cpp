#include "importer/tensor_reader.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/input_file.h"
#include "cortado/error.h"
#include "formats/float_bytes.h"
#include "proto/onnx.pb.h"

namespace cortado::importer {
namespace {

namespace fs = std::filesystem;
using cortado_onnx::TensorProto;

FloatFormat format_of(ElementType type) {
  if (type == ElementType::kDouble) return FloatFormat::kF64;
  if (type == ElementType::kHalf) return FloatFormat::kF16;
  return type == ElementType::kBfloat16 ? FloatFormat::kBF16 : FloatFormat::kF32;
}

size_t element_bytes(ElementType type) {
  if (is_float(type)) return width_of(format_of(type));
  if (type == ElementType::kInt64 || type == ElementType::kUint64) return 8;
  if (type == ElementType::kInt32 || type == ElementType::kUint32) return 4;
  return type == ElementType::kInt16 || type == ElementType::kUint16 ? 2 : 1;
}

// The low `width` bytes of each value, which is how raw_data would hold it.
template <typename List>
std::string packed(const List& list, size_t width) {
  std::string bytes(list.size() * width, '\0');
  for (int i = 0; i < list.size(); ++i) std::memcpy(&bytes[i * width], &list[i], width);
  return bytes;
}

std::string listed_values(const TensorProto& tensor, ElementType type) {
  const size_t width = element_bytes(type);
  if (type == ElementType::kFloat) return packed(tensor.float_data(), width);
  if (type == ElementType::kDouble) return packed(tensor.double_data(), width);
  if (type == ElementType::kInt64) return packed(tensor.int64_data(), width);
  if (type == ElementType::kUint32 || type == ElementType::kUint64) return packed(tensor.uint64_data(), width);
  return packed(tensor.int32_data(), width);
}

Constant decode(const std::string& bytes, const Shape& shape, ElementType type) {
  const size_t width = element_bytes(type);
  if (bytes.size() != shape.count() * width) {
    throw UserError("its shape, {}, needs {} bytes, but it holds {}", shape.to_string(), shape.count() * width,
                    bytes.size());
  }
  if (is_float(type)) {
    std::vector<float> values;
    append_floats(values, bytes, format_of(type));
    Constant constant = float_constant(shape, std::move(values));
    constant.type = type;
    return constant;
  }
  Integers values(shape.count());
  for (size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&values[i], &bytes[i * width], width);
    values[i] = wrapped(values[i], type);
  }
  return integer_constant(shape, std::move(values), type);
}

uint64_t byte_count(const std::string& key, const std::string& text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw UserError("the {} of its external data is '{}', which is no number of bytes", key, text);
  }
  return number;
}

}  // namespace

Constant TensorReader::read(const TensorProto& tensor) {
  const ElementType type = element_type(tensor.data_type());
  const Shape shape = checked_shape({tensor.dims().begin(), tensor.dims().end()});
  if (tensor.has_segment()) throw UserError("it is stored in segments, which Cortado cannot import");
  if (tensor.data_location() == TensorProto::EXTERNAL) {
    return decode(read_external(tensor, shape.count() * element_bytes(type)), shape, type);
  }
  return tensor.has_raw_data() ? decode(tensor.raw_data(), shape, type)
                               : decode(listed_values(tensor, type), shape, type);
}

std::string TensorReader::read_external(const TensorProto& tensor, uint64_t size) {
  std::string location;
  uint64_t offset = 0, length = size;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = byte_count(entry.key(), entry.value());
    if (entry.key() == "length") length = byte_count(entry.key(), entry.value());
  }
  if (length != size)
    throw UserError("its shape needs {} bytes, but its external data has a length of {}", size, length);
  try {
    DataFile& data = open(location);
    const uint64_t available = data.file->size();
    if (offset > available || size > available - offset) {
      throw UserError("it is cut short: {} bytes are needed from byte {} on, and it has {} in all", size, offset,
                      available)
          .hint("download or copy the file again");
    }
    // Equal tensors may share their bytes, but a small file must not stand for a huge model.
    constexpr uint64_t kMostRepeats = 8;
    data.bytes_read += size;
    if (data.bytes_read / kMostRepeats > available) throw UserError("too many tensors overlap in it");
    std::string bytes(size, '\0');
    data.file->read(offset, bytes);
    return bytes;
  } catch (const UserError& error) {
    throw error.within(fmt::format("the external data '{}'", location.c_str()));
  }
}

TensorReader::DataFile& TensorReader::open(const std::string& location) {
  const auto outside = [] {
    return UserError("it is outside the model's folder")
        .hint("external data is read only from that folder; put the file itself there, and not a link to it");
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string::npos) throw UserError("that is no file's name");
  if (relative.is_absolute() || *relative.begin() == "..") throw outside();

  std::error_code error;
  const fs::path folder = fs::canonical(folder_.empty() ? "." : folder_, error);
  const fs::path path = error ? fs::path() : fs::canonical(folder / relative, error);
  if (error) {
    throw UserError("cannot read it: {}", error.message()).hint("it holds the weights, and belongs beside the model");
  }
  if (std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first != folder.end()) throw outside();
  if (!is_plain_file(path.string())) throw UserError("it is not a plain file");

  DataFile& data = files_[path.string()];
  // A model may have a file for each tensor, which is more than a process may keep open.
  if (open_ != nullptr && open_ != &data) open_->file = nullptr;
  open_ = &data;
  if (!data.file) data.file = std::make_unique<UnchangingFile>(path.string());
  return data;
}

}  // namespace cortado::importer
