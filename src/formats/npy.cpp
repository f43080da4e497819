#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "cortado/error.h"

namespace cortado {
namespace {

static_assert(std::endian::native == std::endian::little);
constexpr std::string_view kMagic = "\x93NUMPY";

// The header is a Python dictionary. This gives its text from the key's value on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t name = header.find(key), colon = header.find(':', name);
  const size_t begin = colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (begin == std::string_view::npos) throw UserError("its header has no '{}'", key);
  return header.substr(begin);
}

Shape parse_shape(std::string_view text) {
  std::vector<int64_t> dims;
  size_t at = 1;
  while (text[0] == '(' && (at = text.find_first_not_of(", L", at)) != std::string_view::npos) {
    if (text[at] == ')') return Shape(dims);
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), size);
    if (error != std::errc() || size < 0 || size > Shape::kMaxCount || dims.size() == Shape::kMaxAxes) break;
    dims.push_back(size);
    at = end - text.data();
  }
  throw UserError("its shape is damaged or too large");
}

template <typename T>
std::vector<float> convert(std::string_view bytes, const Shape& shape, bool swapped) {
  if (shape.count() > Shape::kMaxCount || bytes.size() != shape.count() * sizeof(T)) {
    throw UserError("it has {} bytes of values, which does not fit its shape of {}", bytes.size(), shape.to_string());
  }
  std::vector<float> values(shape.count());
  for (size_t i = 0; i < values.size(); ++i) {
    std::array<char, sizeof(T)> element{};
    bytes.copy(element.data(), sizeof(T), i * sizeof(T));
    if (swapped) std::reverse(element.begin(), element.end());
    values[i] = static_cast<float>(std::bit_cast<T>(element));
  }
  return values;
}

// `type` is such as '<f4', with its quotes.
std::vector<float> read_values(std::string_view bytes, const Shape& shape, std::string_view type) {
  constexpr std::pair<std::string_view, decltype(&convert<float>)> kTypes[] = {
      {"f4", convert<float>},    {"f8", convert<double>},   {"b1", convert<uint8_t>},  {"u1", convert<uint8_t>},
      {"u2", convert<uint16_t>}, {"u4", convert<uint32_t>}, {"u8", convert<uint64_t>}, {"i1", convert<int8_t>},
      {"i2", convert<int16_t>},  {"i4", convert<int32_t>},  {"i8", convert<int64_t>}};
  for (const auto& [code, reader] : kTypes) {
    if (type.size() > 4 && type.substr(2, 2) == code && type[4] == type[0]) return reader(bytes, shape, type[1] == '>');
  }
  throw UserError("its values are not float32, float64, integers or booleans").hint("save array.astype('float32')");
}

std::vector<float> from_fortran_order(const std::vector<float>& values, const Shape& shape) {
  std::vector<float> ordered(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t place = 0, rest = i;
    for (const int64_t size : shape.dims()) {
      place = place * size + rest % size;
      rest /= size;
    }
    ordered[place] = values[i];
  }
  return ordered;
}

StoredBlob parse(std::string_view bytes) {
  constexpr size_t kLengthAt = kMagic.size() + 2;
  if (!bytes.starts_with(kMagic) || bytes.size() < kLengthAt + 4) throw UserError("it is not a .npy file");
  const size_t header_at = kLengthAt + (bytes[kMagic.size()] == 1 ? 2 : 4);
  size_t length = 0;
  for (size_t i = header_at; i-- > kLengthAt;) length = length << 8 | static_cast<uint8_t>(bytes[i]);
  if (length > bytes.size() - header_at) throw UserError("it ends within its header");

  const std::string_view header = bytes.substr(header_at, length);
  StoredBlob array{.shape = parse_shape(value_of(header, "shape"))};
  array.data = read_values(bytes.substr(header_at + length), array.shape, value_of(header, "descr"));
  if (value_of(header, "fortran_order").starts_with("True")) array.data = from_fortran_order(array.data, array.shape);
  return array;
}

// Its length does not depend on the size of the first axis, so that it can be written anew when that has grown.
std::string header_of(const Shape& shape) {
  constexpr size_t kAlignment = 64, kBeforeText = kMagic.size() + 4, kMostDigits = 20;
  std::string text = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (const int64_t size : shape.dims()) text += fmt::format("{}, ", size);
  text += ")}";
  if (shape.rank() > 0) text.append(kMostDigits - std::to_string(shape[0]).size(), ' ');
  text.append(kAlignment - 1 - (kBeforeText + text.size()) % kAlignment, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size() & 0xFF),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

std::string_view bytes_of(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace

StoredBlob parse_npy(std::string_view bytes, const std::string& file) {
  try {
    return parse(bytes);
  } catch (const UserError& error) {
    throw error.at({file});
  }
}

StoredBlob read_npy(const std::string& path) { return parse_npy(read_file(path), path); }

NpyWriter::NpyWriter(const std::string& path, const Shape& row) : file_(path), row_(row) {
  file_.write(header_of(shape()));
}

void NpyWriter::append(int64_t rows, std::span<const float> values) {
  CORTADO_ASSERT(std::ssize(values) == rows * row_.count());
  file_.write(bytes_of(values));
  rows_ += rows;
}

void NpyWriter::commit() {
  file_.rewrite_start(header_of(shape()));
  file_.commit();
}

void write_npy(const std::string& path, const StoredBlob& array) {
  AtomicFile file(path);
  file.write(header_of(array.shape));
  file.write(bytes_of(array.data));
  file.commit();
}

}  // namespace cortado
