#pragma once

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
  // Replaces bytes that were written first, such as a header whose numbers are known only at the end.
  void rewrite_start(std::string_view bytes);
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

}  // namespace cortado
