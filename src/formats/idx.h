#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

struct gzFile_s;

namespace cortado {

// An array of bytes in MNIST's idx format, plain or gzipped, read an item at a time. Errors name the file.
class IdxReader {
 public:
  explicit IdxReader(std::string path);

  // The number of items, then the sizes of one.
  const std::vector<int64_t>& dims() const { return dims_; }
  // Reads item.size() bytes.
  void read(std::string& item);
  // Refuses a wrong checksum, or bytes after the last item.
  void finish();

 private:
  size_t read_up_to(char* to, size_t count);

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::vector<int64_t> dims_;
};

}  // namespace cortado
