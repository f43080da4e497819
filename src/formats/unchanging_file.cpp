#include "formats/unchanging_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "cortado/error.h"

namespace cortado {
namespace {

// A sample is made of evenly spaced pieces. The first holds LMDB's meta pages, which every transaction changes, and the
// last holds the index of a LevelDB table.
constexpr uint64_t kSampleBytesOfSet = 16 << 20, kLeastSampleBytes = 8 << 10, kPieceBytes = 64 << 10;
// Longer than a tick of the clock that stamps files.
constexpr std::chrono::milliseconds kClockTick(20);

[[noreturn]] void refuse_with(int code) { throw UserError("{}", std::generic_category().message(code)); }

int open_to_read(const std::string& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); }

struct ClosedAtEnd {
  int descriptor;
  ~ClosedAtEnd() {
    if (descriptor >= 0) close(descriptor);
  }
};

uint64_t time_in(const struct stat& status) {
  return static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(status.st_mtim.tv_nsec);
}

// False if the file ends too soon or cannot be read. Only the second sets errno.
bool read_whole(int descriptor, uint64_t offset, std::span<char> to) {
  for (size_t done = 0; done < to.size();) {
    errno = 0;
    const ssize_t got = pread(descriptor, to.data() + done, to.size() - done, static_cast<off_t>(offset + done));
    if (got <= 0 && errno != EINTR) return false;
    if (got > 0) done += got;
  }
  return true;
}

}  // namespace

void refuse_changed_file(const char* change) {
  throw UserError("it was {} while it was being read", change)
      .hint("start or resume the run once nothing writes to it; put new data under another name");
}

FileVersion::FileVersion(const std::string& path, size_t files_in_set) {
  const ClosedAtEnd file{open_to_read(path)};
  take(file.descriptor, files_in_set);
}

void FileVersion::take(int descriptor, size_t files_in_set) {
  struct stat status {};
  exists_ = descriptor >= 0 && fstat(descriptor, &status) == 0;
  if (!exists_) return;
  size_ = static_cast<uint64_t>(status.st_size);
  accepted_time_ = first_time_ = time_in(status);
  sample_bytes_ = std::max(kSampleBytesOfSet / std::max<size_t>(files_in_set, 1), kLeastSampleBytes);
  checksum_ = checksum_of_sample(descriptor);
}

// Pieces that cannot be read are left out.
uint32_t FileVersion::checksum_of_sample(int descriptor) const {
  const bool is_whole = size_ <= sample_bytes_;
  const uint64_t pieces =
      is_whole ? (size_ + kPieceBytes - 1) / kPieceBytes : std::max<uint64_t>(sample_bytes_ / kPieceBytes, 2);
  std::vector<char> piece(is_whole ? std::min(size_, kPieceBytes) : sample_bytes_ / pieces);
  uLong checksum = 0;
  for (uint64_t i = 0; i < pieces; ++i) {
    const uint64_t last_at = size_ - piece.size();
    const uint64_t at = i + 1 == pieces ? last_at : i * (is_whole ? kPieceBytes : last_at / (pieces - 1));
    if (read_whole(descriptor, at, piece))
      checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
  }
  return static_cast<uint32_t>(checksum);
}

void FileVersion::check(const std::string& path) const {
  const ClosedAtEnd file{open_to_read(path)};
  if (file.descriptor < 0 && errno == ENOENT) refuse_changed_file("removed");
  if (file.descriptor < 0) refuse_with(errno);
  check(file.descriptor);
}

void FileVersion::check(int descriptor) const {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) refuse_with(errno);
  if (!exists_ || static_cast<uint64_t>(status.st_size) != size_) refuse_changed_file("changed");
  const uint64_t time = time_in(status);
  if (time == accepted_time_) return;
  const std::lock_guard lock(sampling_);
  if (time == accepted_time_) return;
  std::this_thread::sleep_for(kClockTick);  // so that a write which the sample misses gets a later time
  if (checksum_of_sample(descriptor) != checksum_) refuse_changed_file("changed");
  accepted_time_ = time;
}

UnchangingFile::UnchangingFile(const std::string& path, std::shared_ptr<const FileVersion> version)
    : descriptor_(open_to_read(path)), version_(std::move(version)) {
  if (descriptor_ < 0 && errno == ENOENT && version_) refuse_changed_file("removed");
  if (descriptor_ < 0) refuse_with(errno);
  if (!version_) version_ = std::make_shared<FileVersion>(descriptor_);
}

UnchangingFile::~UnchangingFile() { close(descriptor_); }

size_t UnchangingFile::read(uint64_t offset, std::span<char> to) const {
  to = to.first(std::min<uint64_t>(to.size(), size() - std::min(offset, size())));
  if (!read_whole(descriptor_, offset, to)) {
    if (errno != 0) refuse_with(errno);
    refuse_changed_file("cut short");
  }
  // A write sets the time before it changes any byte, so looking afterwards misses none.
  version_->check(descriptor_);
  return to.size();
}

}  // namespace cortado
