#include "formats/wire.h"

#include "cortado/error.h"

namespace cortado::wire {
namespace {

UserError cut_short() {
  return UserError("the data ends too early").hint("copy or download the file again; it may be incomplete");
}

UserError damaged() { return UserError("the data is damaged, or of another kind"); }

std::string tag(int number, Type type) { return varint(static_cast<uint64_t>(number) << 3 | static_cast<int>(type)); }

}  // namespace

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (rest.empty()) throw cut_short();
    const uint64_t byte = static_cast<unsigned char>(rest[0]);
    rest.remove_prefix(1);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  throw damaged();
}

Field take_field(std::string_view& rest) {
  const uint64_t key = take_varint(rest);
  Field field{key >> 3, static_cast<Type>(key & 7)};
  if (field.number == 0 || key > UINT32_MAX) throw damaged();
  uint64_t size = 0;
  switch (field.type) {
    case Type::kVarint:
      field.integer = take_varint(rest);
      break;
    case Type::kFixed64:
      size = 8;
      break;
    case Type::kBytes:
      size = take_varint(rest);
      break;
    case Type::kFixed32:
      size = 4;
      break;
    default:
      throw damaged();
  }
  if (size > rest.size()) throw cut_short();
  field.bytes = rest.substr(0, size);
  rest.remove_prefix(size);
  return field;
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
  return bytes;
}

std::string integer_field(int number, uint64_t value) { return tag(number, Type::kVarint) + varint(value); }

std::string bytes_header(int number, uint64_t size) { return tag(number, Type::kBytes) + varint(size); }

std::string bytes_field(int number, std::string_view bytes) { return bytes_header(number, bytes.size()).append(bytes); }

}  // namespace cortado::wire
