#include "base/atomic_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include "base/input_file.h"
#include "cortado/error.h"

namespace cortado {
namespace {

// Nothing of the final name is in it, because programs such as DIGITS find snapshots by the start of their names.
constexpr std::string_view kTemporaryPrefix = ".cortado-partial-";
constexpr size_t kChunkBytes = size_t{1} << 20;

UserError write_error(const std::string& path, int code) {
  const char* hint = code == ENOENT ? "its folder does not exist"
                     : code == ENOSPC || code == EDQUOT || code == EFBIG
                         ? "free some disk space; any earlier file of this name is untouched"
                         : "";
  return UserError(Location{path}, "cannot write this file: {}", std::generic_category().message(code)).hint(hint);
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

void AtomicFile::rewrite_start(std::string_view bytes) {
  flush();
  if (pwrite(descriptor_, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) throw write_error(path_, errno);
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

}  // namespace cortado
