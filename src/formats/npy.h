#pragma once

#include <string>
#include <string_view>

#include "formats/weights/stored_blob.h"

// NumPy's .npy files.
namespace cortado {

// Reads floats, integers and booleans of either byte order and memory order, as floats.
StoredBlob read_npy(const std::string& path);
StoredBlob parse_npy(std::string_view bytes, const std::string& file);

// As float32. Replaces the file atomically.
void write_npy(const std::string& path, const StoredBlob& array);

}  // namespace cortado
