#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Protocol Buffers' binary encoding, field by field. Models are read and written this way rather than through the
// schema: forks reuse field numbers, a message is limited to 2 GiB, and the weights would be copied once more.
namespace cortado::wire {

enum class Type { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

struct Field {
  uint64_t number = 0;
  Type type = Type::kVarint;
  uint64_t integer = 0;    // of a varint
  std::string_view bytes;  // of the other types

  bool is_integer(uint64_t wanted) const { return number == wanted && type == Type::kVarint; }
  bool is_bytes(uint64_t wanted) const { return number == wanted && type == Type::kBytes; }
};

// Both remove what they read from `rest`, and throw a UserError, with no place, if it is cut or damaged.
uint64_t take_varint(std::string_view& rest);
Field take_field(std::string_view& rest);

std::string varint(uint64_t value);
std::string integer_field(int number, uint64_t value);
// What stands before `size` bytes of a string or a message.
std::string bytes_header(int number, uint64_t size);
std::string bytes_field(int number, std::string_view bytes);

}  // namespace cortado::wire
