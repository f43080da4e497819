#include "formats/unchanging_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "cortado/error.h"

namespace cortado {
namespace {

FileVersion version_in(const struct stat& status) {
  return {static_cast<uint64_t>(status.st_size), status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

[[noreturn]] void refuse_with(int code) { throw UserError("{}", std::generic_category().message(code)); }

[[noreturn]] void refuse_change(const char* change) {
  throw UserError("it was {} while it was being read", change)
      .hint("start or resume the run once nothing writes to it; put new data under another name");
}

}  // namespace

std::optional<FileVersion> version_of_file(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? std::optional(version_in(status)) : std::nullopt;
}

void check_unchanged(const std::string& path, const std::optional<FileVersion>& version) {
  const std::optional<FileVersion> now = version_of_file(path);
  if (now != version) refuse_change(now ? "changed" : "removed");
}

UnchangingFile::UnchangingFile(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) {
    const int code = errno;
    if (descriptor_ >= 0) close(descriptor_);
    refuse_with(code);
  }
  version_ = version_in(status);
}

UnchangingFile::~UnchangingFile() { close(descriptor_); }

size_t UnchangingFile::read(uint64_t offset, std::span<char> to) const {
  size_t done = 0;
  while (done < to.size() && offset + done < size()) {
    const ssize_t got = pread(descriptor_, to.data() + done, to.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) refuse_change("cut short");
    if (got < 0 && errno != EINTR) refuse_with(errno);
    if (got > 0) done += got;
  }
  // A write sets the time before it changes any byte, so looking afterwards misses none.
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) refuse_with(errno);
  if (version_in(status) != version_) refuse_change("changed");
  return done;
}

}  // namespace cortado
