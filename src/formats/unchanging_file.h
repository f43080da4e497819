#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

// Data files are read for days, and must hold the same records throughout. Errors speak of a file as "it"; the caller
// names it.
namespace cortado {

// What any write to a file changes.
struct FileVersion {
  uint64_t size = 0;
  int64_t seconds = 0, nanoseconds = 0;  // of the last write

  bool operator==(const FileVersion& other) const = default;
};

// None if the file cannot be found.
std::optional<FileVersion> version_of_file(const std::string& path);
// Throws a UserError if the file is gone, or is no longer of that version.
void check_unchanged(const std::string& path, const std::optional<FileVersion>& version);

// An open file that gives the bytes it had when it was opened, or throws a UserError. It is not mapped into memory,
// because touching the mapping of a file that was cut kills the process. Any thread may read it.
class UnchangingFile {
 public:
  explicit UnchangingFile(const std::string& path);
  ~UnchangingFile();
  UnchangingFile(const UnchangingFile&) = delete;
  UnchangingFile& operator=(const UnchangingFile&) = delete;

  uint64_t size() const { return version_.size; }
  // Returns the number of bytes, which is less than was asked for only at the end of the file.
  size_t read(uint64_t offset, std::span<char> to) const;

 private:
  int descriptor_;
  FileVersion version_;
};

}  // namespace cortado
