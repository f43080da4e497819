#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace cortado::testing {

// An empty folder that is removed, with all in it, at the end of a test.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::string path(std::string_view name = "") const { return root_ / name; }
  // Returns the file's path.
  std::string write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path root_;
};

}  // namespace cortado::testing
