#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cortado {

// A file that appears whole or not at all, even under kill -9 or on a full disk. Until commit() the bytes go to a
// hidden temporary file in the same folder, and any earlier file of that name is untouched. Temporary files that dead
// processes left in the folder are removed. Every failure is a UserError that names the file and the cause.
class AtomicFile {
 public:
  // The folder must exist.
  explicit AtomicFile(std::string path);
  // Discards the file, unless it was committed.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  // Flushes the file to the disk and gives it its name.
  void commit();

 private:
  void flush();
  void write_through(std::string_view bytes);

  std::string path_, target_, temporary_, buffer_;
  int descriptor_ = -1;
};

void write_file_atomically(const std::string& path, std::string_view bytes);

// Makes a rename last through a power cut. Some file systems cannot, which is no reason to fail.
void sync_folder(const std::string& folder);

// Throws the error that creating `path` would. Leaves nothing behind.
void check_writable(const std::string& path);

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
