#pragma once

#include <string>
#include <string_view>

// What a file is, told from its first bytes, for messages about one that is not what was expected.
namespace cortado {

// These functions look at no more than this.
constexpr size_t kContentSampleBytes = 4096;

// Whether it starts with a byte-order mark, or has few control characters.
bool looks_like_text(std::string_view bytes);

// "a gzip archive", "a web page", "an ONNX model"; and otherwise "empty", "text" or "binary data".
std::string describe_content(std::string_view bytes);

// The same for the models of other frameworks alone; empty for anything else.
std::string_view foreign_model_kind(std::string_view bytes);

// "UTF-16" or "UTF-32" if the text starts with the byte-order mark of one; else null.
const char* wide_encoding(std::string_view bytes);

}  // namespace cortado
