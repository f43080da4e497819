#include "formats/databases/datum.h"

#include <bit>
#include <cstdint>
#include <cstring>

#include "cortado/error.h"

namespace cortado {
namespace {

static_assert(std::endian::native == std::endian::little, "floats are copied as they are stored");

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// A field's number and wire type, as they precede its value.
enum Tag : uint16_t {
  kChannels = 1 << 3 | kVarint,
  kHeight = 2 << 3 | kVarint,
  kWidth = 3 << 3 | kVarint,
  kData = 4 << 3 | kBytes,
  kLabel = 5 << 3 | kVarint,
  kOneFloat = 6 << 3 | kFixed32,
  kPackedFloats = 6 << 3 | kBytes,
  kEncoded = 7 << 3 | kVarint,
  kLabelFile = 1000 << 3 | kBytes,
};

[[noreturn]] void refuse() { throw UserError("it is damaged, or is not a Datum"); }

std::string_view take(std::string_view& rest, uint64_t count) {
  if (count > rest.size()) refuse();
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(rest, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  refuse();
}

void skip_field(std::string_view& rest, uint64_t tag) {
  const uint64_t type = tag & 7;
  if (tag >> 3 == 0 || (type != kVarint && type != kFixed64 && type != kBytes && type != kFixed32)) refuse();
  if (type == kVarint) {
    take_varint(rest);
  } else {
    take(rest, type == kBytes ? take_varint(rest) : type == kFixed64 ? 8 : 4);
  }
}

void append_floats(std::vector<float>& floats, std::string_view bytes) {
  if (bytes.size() % sizeof(float) != 0) refuse();
  for (size_t at = 0; at < bytes.size(); at += sizeof(float)) {
    std::memcpy(&floats.emplace_back(), bytes.data() + at, sizeof(float));
  }
}

void check_sizes(const DatumView& datum) {
  const size_t values = datum.data.empty() ? datum.floats.size() : datum.data.size();
  if (values == 0) throw UserError("it holds no data, or is not a Datum");
  if (datum.encoded) return;
  if (datum.channels <= 0 || datum.height <= 0 || datum.width <= 0 || values % datum.channels != 0 ||
      values / datum.channels != size_t{1} * datum.height * datum.width) {
    throw UserError("it holds {} {}, but says that it is {}x{}x{}", values, datum.data.empty() ? "floats" : "bytes",
                    datum.channels, datum.height, datum.width)
        .hint("set a Datum's channels, height and width; put floats in float_data, and mark an image file as encoded");
  }
}

void put_varint(std::string& out, Tag tag, int64_t number) {
  for (uint64_t value : {uint64_t{tag}, static_cast<uint64_t>(number)}) {
    for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
    out += static_cast<char>(value);
  }
}

}  // namespace

DatumView parse_datum(std::string_view record) {
  DatumView datum;
  const auto take_int = [&record] { return static_cast<int>(take_varint(record)); };
  while (!record.empty()) {
    switch (const uint64_t tag = take_varint(record)) {
      case kChannels:
        datum.channels = take_int();
        break;
      case kHeight:
        datum.height = take_int();
        break;
      case kWidth:
        datum.width = take_int();
        break;
      case kLabel:
        datum.label = take_int();
        break;
      case kEncoded:
        datum.encoded = take_varint(record) != 0;
        break;
      case kData:
        datum.data = take(record, take_varint(record));
        break;
      case kLabelFile:
        datum.label_file = take(record, take_varint(record));
        break;
      case kOneFloat:
        if (datum.floats.empty()) datum.floats.reserve(record.size() / (1 + sizeof(float)) + 1);
        append_floats(datum.floats, take(record, sizeof(float)));
        break;
      case kPackedFloats:
        append_floats(datum.floats, take(record, take_varint(record)));
        break;
      default:
        skip_field(record, tag);
    }
  }
  check_sizes(datum);
  return datum;
}

std::string serialize_datum(const DatumView& datum) {
  std::string out;
  out.reserve(datum.data.size() + datum.floats.size() * (1 + sizeof(float)) + 48);
  if (!datum.encoded) {
    put_varint(out, kChannels, datum.channels);
    put_varint(out, kHeight, datum.height);
    put_varint(out, kWidth, datum.width);
  }
  if (!datum.data.empty()) {
    put_varint(out, kData, static_cast<int64_t>(datum.data.size()));
    out += datum.data;
  }
  put_varint(out, kLabel, datum.label);
  for (const float& value : datum.floats) {
    out += static_cast<char>(kOneFloat);
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  if (datum.encoded) put_varint(out, kEncoded, 1);
  if (!datum.label_file.empty()) {
    put_varint(out, kLabelFile, static_cast<int64_t>(datum.label_file.size()));
    out += datum.label_file;
  }
  return out;
}

}  // namespace cortado
