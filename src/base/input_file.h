#pragma once

#include <cstdint>
#include <string>

namespace cortado {

// The whole file. Throws a UserError if it cannot be read or holds more than `max_bytes`.
std::string read_file(const std::string& path, int64_t max_bytes = INT64_MAX);

bool path_exists(const std::string& path);
// False for a folder, a pipe or a missing file.
bool is_plain_file(const std::string& path);

// Up to `count` bytes from the start of the file, to tell its kind.
std::string read_file_start(const std::string& path, int64_t count);

// Tells whether a file is still the one that was written.
struct FileStamp {
  uint64_t size = 0;
  uint32_t checksum = 0;  // CRC-32

  bool operator==(const FileStamp& other) const = default;
};
FileStamp stamp_of_file(const std::string& path);

}  // namespace cortado
