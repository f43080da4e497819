#include "base/atomic_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include "base/byte_size.h"
#include "base/missing_file.h"
#include "cortado/error.h"

namespace cortado {
namespace {

// Nothing of the final name is in it, because programs such as DIGITS find snapshots by the start of their names.
constexpr std::string_view kTemporaryPrefix = ".cortado-partial-";
constexpr size_t kChunkBytes = size_t{1} << 20;

UserError file_error(const std::string& path, const char* action, int code) {
  return UserError(Location{path}, "cannot {} this file: {}", action, std::generic_category().message(code));
}

UserError write_error(const std::string& path, int code) {
  const char* hint = code == ENOENT ? "its folder does not exist"
                     : code == ENOSPC || code == EDQUOT || code == EFBIG
                         ? "free some disk space; any earlier file of this name is untouched"
                         : "";
  return file_error(path, "write", code).hint(hint);
}

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

// A writer holds a lock on its temporary file, and the lock goes when the process does.
void remove_abandoned_temporaries(const std::string& folder) {
  static std::mutex mutex;
  static std::set<std::string> cleaned;  // once is enough, and a folder of outputs may be large
  const std::lock_guard lock(mutex);
  if (!cleaned.insert(folder).second) return;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return;
  while (const dirent* entry = readdir(listing)) {
    if (!std::string_view(entry->d_name).starts_with(kTemporaryPrefix)) continue;
    const std::string path = folder + entry->d_name;
    const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0) continue;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) unlink(path.c_str());
    close(descriptor);
  }
  closedir(listing);
}

// Returns -1 and leaves errno set on failure.
int create_locked_temporary(const std::string& folder, std::string& path) {
  static std::atomic<int> serial;
  while (true) {
    path = fmt::format("{}{}{}-{}", folder, kTemporaryPrefix, getpid(), serial++);
    const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0 && errno == EEXIST) continue;
    if (descriptor < 0) return -1;
    flock(descriptor, LOCK_EX);
    // Another process may have taken it for abandoned in the moment before the lock.
    if (path_exists(path)) return descriptor;
    close(descriptor);
  }
}

class InputFile {
 public:
  explicit InputFile(const std::string& path) : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ >= 0) return;
    const int code = errno;
    if (path.empty()) throw UserError("a file's name is empty");
    throw file_error(path, "read", code).hint(code == ENOENT ? why_missing(path) : "");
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
      if (got < 0 && errno != EINTR) throw file_error(path_, "read", errno);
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

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), target_(path_) {
  if (path_.empty()) throw UserError("the name of a file to write is empty");
  struct stat status {};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (!exists && errno == ENAMETOOLONG) throw write_error(path_, errno);  // or it would show only at the rename
  if (path_ == "/dev/stdout" || path_.starts_with("/dev/fd/") || (exists && !S_ISREG(status.st_mode))) {
    // A stream or a device is written to, never replaced.
    descriptor_ = open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  } else {
    char behind_links[PATH_MAX];
    if (exists && realpath(path_.c_str(), behind_links) != nullptr) target_ = behind_links;
    const std::string folder = folder_of(target_);
    remove_abandoned_temporaries(folder);
    descriptor_ = create_locked_temporary(folder, temporary_);
    if (descriptor_ >= 0 && exists) fchmod(descriptor_, status.st_mode & 0777);
  }
  if (descriptor_ < 0) throw write_error(path_, errno);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
  close(descriptor_);
}

void AtomicFile::write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kChunkBytes) flush();
  if (bytes.size() > kChunkBytes) {
    write_through(bytes);
  } else {
    buffer_ += bytes;
  }
}

void AtomicFile::commit() {
  flush();
  if (temporary_.empty()) return;
  if (fsync(descriptor_) != 0 && errno != EINVAL) throw write_error(path_, errno);
  if (rename(temporary_.c_str(), target_.c_str()) != 0) throw write_error(path_, errno);
  temporary_.clear();
  flock(descriptor_, LOCK_UN);
  sync_folder(folder_of(target_));
}

void AtomicFile::flush() {
  write_through(buffer_);
  buffer_.clear();
}

void AtomicFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw write_error(path_, errno);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void write_file_atomically(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void sync_folder(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

void check_writable(const std::string& path) { const AtomicFile never_committed(path); }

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
