#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/atomic_file.h"
#include "formats/weights/stored_blob.h"

// NumPy's .npy files.
namespace cortado {

// Reads floats, integers and booleans of either byte order and memory order, as floats.
StoredBlob read_npy(const std::string& path);
StoredBlob parse_npy(std::string_view bytes, const std::string& file);

// Writes an array of float32 a few rows at a time. The file appears at commit().
class NpyWriter {
 public:
  // `row` is the shape after the first axis.
  NpyWriter(const std::string& path, const Shape& row);

  const Shape& row() const { return row_; }
  Shape shape() const { return Shape{rows_}.append(row_); }
  void append(int64_t rows, std::span<const float> values);
  void commit();

 private:
  AtomicFile file_;
  Shape row_;
  int64_t rows_ = 0;
};

// As float32. Replaces the file atomically.
void write_npy(const std::string& path, const StoredBlob& array);

}  // namespace cortado
