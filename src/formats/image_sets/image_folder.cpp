#include "formats/image_sets/image_folder.h"

#include <glog/logging.h>

#include <algorithm>
#include <filesystem>

#include "base/input_file.h"
#include "cortado/error.h"
#include "formats/file_kind.h"
#include "formats/images/image.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;

// Finds the images under a folder, through links too, and remembers what else might have been meant as one.
class FolderSearch {
 public:
  std::vector<std::string> images, passed_over;

  void search(const fs::path& folder, bool hidden) {
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (std::find(above_.begin(), above_.end(), real) != above_.end()) return;  // a link back up
    above_.push_back(real);
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      const bool is_hidden = hidden || entry->path().filename().string().starts_with('.');
      std::error_code dangling;
      if (entry->is_directory(dangling)) {
        search(entry->path(), is_hidden);
      } else {
        sort_file(entry->path(), is_hidden);
      }
    }
    above_.pop_back();
    if (error && !hidden) throw UserError(Location{folder}, "cannot list the folder: {}", error.message());
  }

 private:
  void sort_file(const fs::path& path, bool hidden) {
    if (hidden) {
      // macOS keeps a file's attributes in "._NAME".
      if (has_image_ending(path.string()) && !path.filename().string().starts_with("._")) passed_over.push_back(path);
      return;
    }
    if (!is_plain_file(path)) return passed_over.push_back(path);
    if (has_image_ending(path.string())) return images.push_back(path);
    try {
      const std::string start = read_file_start(path, kContentSampleBytes);
      // A text may start as a BMP or a PNM does, and a PNM may look like text, so such a file is only named.
      const bool is_text = start.empty() || looks_like_text(start), is_image = has_image_signature(start);
      if (is_image && !is_text) return images.push_back(path);
      if (is_text && !is_image) return;
    } catch (const UserError&) {
      // It cannot be read, and is named with the others.
    }
    passed_over.push_back(path);
  }

  std::vector<fs::path> above_;
};

}  // namespace

std::vector<std::string> find_images_in_folder(const std::string& folder) {
  constexpr size_t kNamesShown = 5;
  FolderSearch found;
  found.search(folder, /*hidden=*/false);
  std::sort(found.images.begin(), found.images.end());
  std::sort(found.passed_over.begin(), found.passed_over.end());
  const size_t count = found.passed_over.size();
  std::string names;
  for (size_t i = 0; i < std::min(count, kNamesShown); ++i) {
    names += fmt::format("{}'{}'", i > 0 ? ", " : "", found.passed_over[i]);
  }
  LOG_IF(WARNING, count > 0) << "Skipped " << count << (count == 1 ? " file" : " files") << " in '" << folder
                             << "' as hidden, unreadable, or of no image format that Cortado reads: " << names
                             << (count > kNamesShown ? " and more." : ".");
  if (found.images.empty()) throw UserError(Location{folder}, "the folder holds no image that Cortado reads");
  return found.images;
}

bool is_folder(const std::string& path) {
  std::error_code missing;
  return fs::is_directory(path, missing);
}

}  // namespace cortado
