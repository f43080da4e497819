#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cortado/shape.h"

// HDF5 files. The library is not thread-safe, so every call here takes one lock, and any thread may make it.
// Names are paths inside the file, such as "data/conv1/0". Every failure is a UserError that names the file.
namespace cortado {

// By content. Throws if the file cannot be read.
bool is_hdf5_file(const std::string& path);

// The library serves one thread at a time, so a read that hangs inside it blocks all others. A writer that has waited
// for this long is refused. It may be called from a signal handler, and holds for waits that have begun.
void limit_waits_for_hdf5(std::chrono::milliseconds limit);
// Waits until the library is free, or the limit has passed.
bool is_hdf5_library_stuck();

class Hdf5Reader {
 public:
  explicit Hdf5Reader(std::string path);
  ~Hdf5Reader();
  Hdf5Reader(const Hdf5Reader&) = delete;
  Hdf5Reader& operator=(const Hdf5Reader&) = delete;

  const std::string& path() const { return path_; }
  bool has(const std::string& name) const;
  bool is_group(const std::string& name) const;
  // The members of a group, in the order of their names.
  std::vector<std::string> list(const std::string& group = "/") const;

  // A dataset of any integer or floating-point type is read as floats. It may hold more than a blob can.
  Shape shape(const std::string& dataset) const;
  std::vector<float> read(const std::string& dataset) const;
  // Rows run along axis 0. `out` has room for exactly `count` of them.
  void read_rows(const std::string& dataset, int64_t first, int64_t count, std::span<float> out) const;

  int64_t read_integer(const std::string& dataset) const;
  std::string read_string(const std::string& dataset) const;
  std::string read_bytes(const std::string& dataset) const;

 private:
  std::string path_;
  int64_t file_ = -1;
};

// Builds a file in memory, so that it reaches the disk whole or not at all. Groups are made as names need them.
class Hdf5Writer {
 public:
  // With checksums, any program that uses the HDF5 library verifies the file as it reads, and keeps them right as it
  // writes. Such a file has the format of HDF5 1.8.
  explicit Hdf5Writer(std::string path, bool with_checksums = false);
  ~Hdf5Writer();
  Hdf5Writer(const Hdf5Writer&) = delete;
  Hdf5Writer& operator=(const Hdf5Writer&) = delete;

  void add_group(const std::string& name);
  void write(const std::string& dataset, const Shape& shape, std::span<const float> values);
  void write_integer(const std::string& dataset, int32_t value);  // of shape [1]
  void write_string(const std::string& dataset, const std::string& text);
  void write_bytes(const std::string& dataset, std::string_view bytes);

  // Replaces the file atomically with all that was written so far.
  void commit();

 private:
  std::string path_;
  bool with_checksums_;
  int64_t file_ = -1;
};

}  // namespace cortado
