#include "formats/weights/model_seal.h"

#include <zlib.h>

#include <algorithm>
#include <optional>

#include "formats/weights/blob_encoding.h"
#include "formats/wire.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using Net = caffe::NetParameter;
using Header = caffe::ModelHeader;

// These are outside the schema, since only this file reads or writes them. docs/formats.md lists them.
constexpr int kTrailerField = 2000;  // of the net
constexpr int kHasTrailer = 3;       // of the header
constexpr int kSize = 1, kChecksum = 2;

uint64_t integer_in(std::string_view message, int number) {
  while (!message.empty()) {
    const wire::Field field = wire::take_field(message);
    if (field.is_integer(number)) return field.integer;
  }
  return 0;
}

UserError damaged(const char* sign) {
  return UserError("the file is damaged: {}", sign).hint("copy or download it again, or take an earlier snapshot");
}

}  // namespace

std::string ModelSeal::header(uint64_t layer_count, std::string_view best_test) {
  return wire::bytes_field(Net::kModelHeaderFieldNumber,
                           wire::integer_field(Header::kFormatVersionFieldNumber, kStoredFormatVersion) +
                               wire::integer_field(Header::kLayerCountFieldNumber, layer_count) +
                               wire::integer_field(kHasTrailer, 1) +
                               (best_test.empty() ? "" : wire::bytes_field(Header::kBestTestFieldNumber, best_test)));
}

void ModelSeal::add(std::string_view bytes) {
  if (bytes.empty()) return;  // zlib starts afresh at a null pointer
  checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  size_ += bytes.size();
}

std::string ModelSeal::trailer() const {
  return wire::bytes_field(kTrailerField,
                           wire::integer_field(kSize, size_) + wire::integer_field(kChecksum, checksum_));
}

std::string serialize_model(Net net) {
  if (!net.has_model_header()) return net.SerializeAsString();
  net.clear_model_header();
  net.mutable_unknown_fields()->DeleteByNumber(kTrailerField);
  std::string bytes = ModelSeal::header(net.layer_size() + net.layers_size());
  net.AppendToString(&bytes);
  ModelSeal seal;
  seal.add(bytes);
  bytes += seal.trailer();
  return bytes;
}

bool check_seal(std::string_view model) {
  std::optional<std::string_view> header, trailer;
  std::string_view sealed;  // what stands before the trailer
  uint64_t layers = 0;
  bool header_is_first = false;
  for (std::string_view rest = model; !rest.empty() && !trailer;) {
    sealed = model.substr(0, model.size() - rest.size());
    const wire::Field field = wire::take_field(rest);
    if (field.is_bytes(Net::kLayerFieldNumber) || field.is_bytes(Net::kLayersFieldNumber)) ++layers;
    if (field.is_bytes(kTrailerField)) trailer = field.bytes;
    if (field.is_bytes(Net::kModelHeaderFieldNumber) && !header) {
      header = field.bytes;
      header_is_first = layers == 0;
    }
  }

  const bool was_saved_again = header && !header_is_first;
  if (trailer && !was_saved_again) {
    ModelSeal seal;
    seal.add(sealed);
    const bool is_whole = model.substr(sealed.size()).starts_with(seal.trailer());
    // Damage leaves the size as it is, while a script that parses and saves the model changes both the size and the
    // checksum.
    const uint64_t size = integer_in(*trailer, kSize), checksum = integer_in(*trailer, kChecksum);
    const bool was_edited = size != 0 && checksum != 0 && size != sealed.size() && checksum != seal.checksum();
    if (!is_whole && !was_edited) throw damaged("its content does not match its checksum");
  }
  if (!header) return false;

  const uint64_t version = integer_in(*header, Header::kFormatVersionFieldNumber);
  check_format_version(static_cast<uint32_t>(std::min<uint64_t>(version, UINT32_MAX)));
  if (was_saved_again || trailer) return true;
  if (const uint64_t promised = integer_in(*header, Header::kLayerCountFieldNumber); layers < promised) {
    throw UserError("the file is cut short after {} of its {} layers", layers, promised);
  }
  if (integer_in(*header, kHasTrailer) != 0) throw damaged("the checksum at its end is missing");
  return true;
}

}  // namespace cortado
