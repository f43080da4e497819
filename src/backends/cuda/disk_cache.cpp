#include "backends/cuda/disk_cache.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/random.h"

namespace cortado::cuda {
namespace {

std::filesystem::path find_folder() {
  std::filesystem::path folder;
  if (const char* own = std::getenv("CORTADO_CACHE_DIR")) {
    folder = own;
  } else if (const char* caches = std::getenv("XDG_CACHE_HOME")) {
    folder = std::filesystem::path(caches) / "cortado";
  } else if (const char* home = std::getenv("HOME")) {
    folder = std::filesystem::path(home) / ".cache" / "cortado";
  }
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  return access(folder.c_str(), W_OK) == 0 ? folder : std::filesystem::path();
}

}  // namespace

std::string cache_path(std::string_view name) {
  static const std::filesystem::path kFolder = find_folder();
  return kFolder.empty() ? "" : (kFolder / name).string();
}

std::string fingerprint(std::string_view text) {
  return fmt::format("{:016x}{:016x}", Random(1).fork(text).bits(0), Random(2).fork(text).bits(0));
}

}  // namespace cortado::cuda
