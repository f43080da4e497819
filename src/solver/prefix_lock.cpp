#include "solver/prefix_lock.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "cortado/error.h"

namespace cortado {

PrefixLock::PrefixLock(const std::string& prefix) {
  const std::filesystem::path start = std::filesystem::absolute(prefix + ".lock");
  path_ = start.parent_path() / ("." + start.filename().string());
  while (true) {
    descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    struct flock lock {};
    lock.l_type = F_WRLCK;
    if (descriptor_ >= 0 && fcntl(descriptor_, F_SETLK, &lock) == 0) {
      if (is_still_named()) return;
      close(descriptor_);  // a run that was ending has removed this file
      continue;
    }
    const int problem = errno;
    if (descriptor_ < 0 || (problem != EAGAIN && problem != EACCES)) {
      // Some file systems have no locks, which is no reason not to train.
      LOG(WARNING) << "Cannot lock " << path_ << ", so a second run on this snapshot_prefix would go unnoticed: "
                   << std::generic_category().message(problem);
      return;
    }
    const bool knows_holder = fcntl(descriptor_, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK && lock.l_pid > 0;
    close(descriptor_);
    throw UserError("another run{} is writing snapshots to '{}'",
                    knows_holder ? fmt::format(", in process {},", lock.l_pid) : "", prefix)
        .hint("stop that run first, or give this one a snapshot_prefix of its own");
  }
}

PrefixLock::~PrefixLock() {
  if (descriptor_ < 0) return;
  if (is_still_named()) unlink(path_.c_str());
  close(descriptor_);
}

bool PrefixLock::is_still_named() const {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor_, &opened) == 0 && stat(path_.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

}  // namespace cortado
