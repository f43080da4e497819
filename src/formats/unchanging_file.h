#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

// Data files are read for days, and must hold the same records throughout. Errors speak of a file as "it"; the caller
// names it.
namespace cortado {

// What a file was like when it was first seen. Any write changes its time of modification, but so does the `touch` that
// keeps it from being purged off a scratch disk. So a new time is accepted if the size and a sample of the content are
// the same. Any thread may check.
class FileVersion {
 public:
  // The files of one data set share the bytes that are sampled. A file that cannot be opened fails every check.
  FileVersion(const std::string& path, size_t files_in_set);
  explicit FileVersion(int descriptor) { take(descriptor, 1); }

  uint64_t size() const { return size_; }
  // These throw a UserError if the file is gone or has changed.
  void check(const std::string& path) const;
  void check(int descriptor) const;
  // Whether a check has accepted a new time.
  bool was_touched() const { return accepted_time_ != first_time_; }

 private:
  void take(int descriptor, size_t files_in_set);
  uint32_t checksum_of_sample(int descriptor) const;

  bool exists_ = false;
  uint64_t size_ = 0, sample_bytes_ = 0;
  uint32_t checksum_ = 0;
  uint64_t first_time_ = 0;  // in nanoseconds
  mutable std::atomic<uint64_t> accepted_time_ = 0;
  mutable std::mutex sampling_;
};

// An open file that gives the bytes it had when it was opened, or throws a UserError. It is not mapped into memory,
// because touching the mapping of a file that was cut kills the process. Any thread may read it.
class UnchangingFile {
 public:
  // With a `version`, it gives the bytes of that one.
  explicit UnchangingFile(const std::string& path, std::shared_ptr<const FileVersion> version = nullptr);
  ~UnchangingFile();
  UnchangingFile(const UnchangingFile&) = delete;
  UnchangingFile& operator=(const UnchangingFile&) = delete;

  uint64_t size() const { return version_->size(); }
  // Returns the number of bytes, which is less than was asked for only at the end of the file.
  size_t read(uint64_t offset, std::span<char> to) const;

 private:
  int descriptor_;
  std::shared_ptr<const FileVersion> version_;
};

// `change` is a participle, such as "removed".
[[noreturn]] void refuse_changed_file(const char* change);

}  // namespace cortado
