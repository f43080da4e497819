#include "formats/file_kind.h"

#include <algorithm>
#include <span>

#include "cortado/error.h"
#include "formats/wire.h"

namespace cortado {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view start, kind;
  size_t offset = 0;
  std::string_view with = {};  // somewhere in the sample
};

constexpr Signature kModels[] = {
    {"PK\x03\x04", "a PyTorch model (a zip archive)", 0, "data.pkl"},
    {"PK\x03\x04", "a TorchScript model (a zip archive)", 0, "/data/0"},
    {"PK\x03\x04", "a Keras model (a zip archive)", 0, "keras_version"},
    {"PK\x03\x04", "a zip archive of NumPy arrays (.npz)", 0, ".npy"},
    {"\x80\x02\x8A\x0A", "a PyTorch model (a Python pickle)"},
    {"\0\0\0\0{"sv, "a safetensors file", 4},
    {"GGUF", "a GGUF model"},
    {"TFL3", "a TensorFlow Lite model", 4},
    {"\x0A", "a TensorFlow graph", 0, "\x12\x0BPlaceholder\x2A"},
};

constexpr Signature kOthers[] = {
    {"\x1F\x8B", "a gzip archive"},
    {"\xFD\x37zXZ", "an xz archive"},
    {"\x28\xB5\x2F\xFD", "a Zstandard archive"},
    {"1AY&SY", "a bzip2 archive", 4},
    {"7z\xBC\xAF", "a 7-Zip archive"},
    {"ustar", "a tar archive", 257, "\0"sv},
    {"PK\x03\x04", "a zip archive, such as an office document or a PyTorch model"},
    {"\x80\x02", "a Python pickle"},
    {"\x80\x03", "a Python pickle"},
    {"\x80\x04", "a Python pickle"},
    {"\x80\x05", "a Python pickle"},
    {"\x89HDF", "a binary HDF5 file"},
    {"\x89PNG", "a PNG image"},
    {"\xFF\xD8\xFF", "a JPEG image"},
    {"\x93NUMPY", "a NumPy array"},
    {"%PDF", "a PDF document"},
    {"{\\rtf", "a rich-text (RTF) document"},
    {"version https://git-lfs", "a Git LFS pointer, which 'git lfs pull' replaces with the real file"},
    {"<!DOCTYPE", "a web page"},
    {"<!doctype", "a web page"},
    {"<html", "a web page"},
};

std::string_view kind_by_signature(std::span<const Signature> signatures, std::string_view sample) {
  for (const Signature& signature : signatures) {
    if (sample.substr(std::min(signature.offset, sample.size())).starts_with(signature.start) &&
        sample.find(signature.with) != std::string_view::npos) {
      return signature.kind;
    }
  }
  return {};
}

// ONNX has no signature. A model starts with its version, some short fields about its maker, and then the graph.
bool is_onnx(std::string_view sample) {
  constexpr char kGraphTag = 7 << 3 | 2;
  try {
    if (!wire::take_field(sample).is_integer(1)) return false;
    while (!sample.starts_with(kGraphTag)) {
      const wire::Field field = wire::take_field(sample);
      if (!field.is_bytes(2) && !field.is_bytes(3) && !field.is_bytes(4) && !field.is_integer(5) && !field.is_bytes(6))
        return false;
    }
    return true;
  } catch (const UserError&) {
    return false;
  }
}

}  // namespace

const char* wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ? "UTF-16" : nullptr;
}

bool looks_like_text(std::string_view bytes) {
  if (wide_encoding(bytes) != nullptr) return true;
  bytes = bytes.substr(0, kContentSampleBytes);
  const auto is_control = [](unsigned char c) { return c < ' ' && (c < '\t' || c > '\r') && c != 0x1A; };
  // A tenth of random bytes are control characters.
  return std::ranges::count_if(bytes, is_control) * 32 <= std::ssize(bytes);
}

std::string_view foreign_model_kind(std::string_view bytes) {
  bytes = bytes.substr(0, kContentSampleBytes);
  return is_onnx(bytes) ? "an ONNX model" : kind_by_signature(kModels, bytes);
}

std::string describe_content(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  const std::string_view sample = bytes.substr(0, kContentSampleBytes);
  const std::string_view after_blanks = sample.substr(std::min(sample.find_first_not_of(" \t\r\n"), sample.size()));
  for (const std::string_view kind : {foreign_model_kind(sample), kind_by_signature(kOthers, after_blanks)}) {
    if (!kind.empty()) return std::string(kind);
  }
  return looks_like_text(sample) ? "text" : "binary data";
}

}  // namespace cortado
