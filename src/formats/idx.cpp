#include "formats/idx.h"

#include <zlib.h>

#include <cerrno>
#include <system_error>

#include "cortado/error.h"

namespace cortado {

IdxReader::IdxReader(std::string path) : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) throw UserError("cannot open '{}': {}", path_, std::generic_category().message(errno));
  constexpr std::string_view kArrayOfBytes("\0\0\x08", 3);
  std::string word(4, '\0');
  read(word);
  if (!word.starts_with(kArrayOfBytes)) throw UserError("'{}' is not an idx file of bytes", path_);
  dims_.resize(static_cast<uint8_t>(word[3]));
  for (int64_t& dim : dims_) {
    read(word);
    for (const char byte : word) dim = dim << 8 | static_cast<uint8_t>(byte);
  }
}

size_t IdxReader::read_up_to(char* to, size_t count) {
  const size_t got = gzfread(to, 1, count, file_.get());
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw UserError("cannot read '{}': {}", path_, std::generic_category().message(errno));
  if (status != Z_OK) throw UserError("'{}' is {}", path_, status == Z_BUF_ERROR ? "cut short" : "damaged");
  return got;
}

void IdxReader::read(std::string& item) {
  if (read_up_to(item.data(), item.size()) != item.size()) throw UserError("'{}' is cut short", path_);
}

void IdxReader::finish() {
  char extra = 0;
  if (read_up_to(&extra, 1) != 0) throw UserError("'{}' holds more than its header says", path_);
}

}  // namespace cortado
