#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "cortado/error.h"
#include "formats/weights/stored_blob.h"

// What binary models, solver states and blob files have in common.
namespace cortado {

// Decodes a BlobProto with floats, doubles or NVCaffe's raw bytes. Throws a UserError with no place.
StoredBlob decode_blob(std::string_view message);

using ByteSink = std::function<void(std::string_view bytes)>;

// A BlobProto that is ready to be written. Its values stay where they are, so the blob must outlive it.
class EncodedBlob {
 public:
  explicit EncodedBlob(const StoredBlob& blob);

  uint64_t size() const;
  void write(const ByteSink& sink) const;
  // The same, as field `number` of another message.
  uint64_t size_as_field(int number) const;
  void write_as_field(int number, const ByteSink& sink) const;

 private:
  std::string before_data_, before_diff_;
  std::string_view data_, diff_;
};

enum class StoredKind { kModel, kSolverState, kBlob };

// The error for a file that failed to decode as `expected`. It says what the file is instead, if that can be told.
UserError unreadable(StoredKind expected, std::string_view bytes, const std::string& file, const UserError& cause);

// For weights that another framework wrote.
constexpr const char* kForeignModelHint =
    "Cortado reads weights from a .caffemodel, a .caffemodel.h5 or a .safetensors file; 'cortado import' turns an ONNX "
    "model into a net and its weights";

// Throws a UserError if a file's version is from a later release.
constexpr uint32_t kStoredFormatVersion = 1;
void check_format_version(uint32_t version);

}  // namespace cortado
