#include "base/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <system_error>

#include "base/byte_size.h"
#include "base/missing_file.h"
#include "cortado/error.h"

namespace cortado {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;

UserError read_error(const std::string& path, int code) {
  return UserError(Location{path}, "cannot read this file: {}", std::generic_category().message(code));
}

class InputFile {
 public:
  explicit InputFile(const std::string& path) : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ >= 0) return;
    const int code = errno;
    if (path.empty()) throw UserError("a file's name is empty");
    throw read_error(path, code).hint(code == ENOENT ? why_missing(path) : "");
  }
  ~InputFile() { close(descriptor_); }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  // 0 for a pipe.
  int64_t size() const {
    struct stat status {};
    return fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
  }

  // Appends `count` bytes, or all that are left. Returns how many.
  size_t append_to(std::string& bytes, size_t count) const {
    const size_t start = bytes.size();
    bytes.resize(start + count);
    size_t done = 0;
    while (done < count) {
      const ssize_t got = read(descriptor_, bytes.data() + start + done, count - done);
      if (got == 0) break;
      if (got < 0 && errno != EINTR) throw read_error(path_, errno);
      if (got > 0) done += got;
    }
    bytes.resize(start + done);
    return done;
  }

 private:
  std::string path_;
  int descriptor_;
};

}  // namespace

std::string read_file(const std::string& path, int64_t max_bytes) {
  const InputFile file(path);
  const auto check_size = [&](int64_t size) {
    if (size > max_bytes) throw UserError(Location{path}, "the file is over the limit of {}", format_bytes(max_bytes));
  };
  const int64_t size = file.size();
  check_size(size);
  std::string bytes;
  // One byte more than the size finds the end of a plain file in the same call.
  for (size_t wanted = size + 1; file.append_to(bytes, wanted) == wanted; wanted = kChunkBytes) {
    check_size(static_cast<int64_t>(bytes.size()));
  }
  check_size(static_cast<int64_t>(bytes.size()));
  return bytes;
}

bool path_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool is_plain_file(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

std::string read_file_start(const std::string& path, int64_t count) {
  std::string bytes;
  InputFile(path).append_to(bytes, count);
  return bytes;
}

FileStamp stamp_of_file(const std::string& path) {
  const InputFile file(path);
  FileStamp stamp;
  for (std::string chunk; file.append_to(chunk, kChunkBytes) > 0; chunk.clear()) {
    stamp.size += chunk.size();
    stamp.checksum = crc32_z(stamp.checksum, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size());
  }
  return stamp;
}

}  // namespace cortado
