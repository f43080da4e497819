#include "formats/databases/datum.h"

#include <bit>
#include <cstdint>
#include <cstring>

#include "cortado/error.h"
#include "formats/wire.h"

namespace cortado {
namespace {

static_assert(std::endian::native == std::endian::little, "floats are copied as they are stored");

// The numbers of a Datum's fields.
enum Number : uint16_t { kChannels = 1, kHeight, kWidth, kData, kLabel, kFloats, kEncoded, kLabelFile = 1000 };

[[noreturn]] void refuse() { throw UserError("it is damaged, or is not a Datum"); }

wire::Field take_field(std::string_view& rest) {
  try {
    return wire::take_field(rest);
  } catch (const UserError&) {
    refuse();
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

}  // namespace

DatumView parse_datum(std::string_view record) {
  DatumView datum;
  while (!record.empty()) {
    const wire::Field field = take_field(record);
    const auto integer = static_cast<int>(field.integer);
    // Packed or not, a field's bytes are its values.
    if (field.number == kFloats && (field.type == wire::Type::kFixed32 || field.type == wire::Type::kBytes)) {
      if (datum.floats.empty()) datum.floats.reserve((field.bytes.size() + record.size()) / sizeof(float));
      append_floats(datum.floats, field.bytes);
      continue;
    }
    if (field.is_integer(kChannels)) datum.channels = integer;
    if (field.is_integer(kHeight)) datum.height = integer;
    if (field.is_integer(kWidth)) datum.width = integer;
    if (field.is_integer(kLabel)) datum.label = integer;
    if (field.is_integer(kEncoded)) datum.encoded = field.integer != 0;
    if (field.is_bytes(kData)) datum.data = field.bytes;
    if (field.is_bytes(kLabelFile)) datum.label_file = field.bytes;
  }
  check_sizes(datum);
  return datum;
}

std::string serialize_datum(const DatumView& datum) {
  std::string out;
  out.reserve(datum.data.size() + datum.floats.size() * (1 + sizeof(float)) + 48);
  if (!datum.encoded) {
    out += wire::integer_field(kChannels, datum.channels);
    out += wire::integer_field(kHeight, datum.height);
    out += wire::integer_field(kWidth, datum.width);
  }
  if (!datum.data.empty()) {
    out += wire::bytes_header(kData, datum.data.size());
    out += datum.data;
  }
  out += wire::integer_field(kLabel, datum.label);
  for (const float& value : datum.floats) {
    out += static_cast<char>(kFloats << 3 | static_cast<int>(wire::Type::kFixed32));
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  if (datum.encoded) out += wire::integer_field(kEncoded, 1);
  if (!datum.label_file.empty()) {
    out += wire::bytes_header(kLabelFile, datum.label_file.size());
    out += datum.label_file;
  }
  return out;
}

}  // namespace cortado
