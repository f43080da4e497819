#include "deploy/image_files.h"

#include <glog/logging.h>

#include <algorithm>
#include <filesystem>

#include "base/input_file.h"
#include "cortado/error.h"
#include "formats/images/image.h"
#include "formats/lists.h"
#include "formats/text_file.h"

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

std::vector<std::string> in_folder(const std::string& folder) {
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

// A name may hold spaces, so the whole line is tried first, and then less and less of it.
std::string find_listed(const ListedFile& line, const std::vector<std::string>& roots, const std::string& list) {
  for (size_t end = line.name.size(); end != std::string::npos && end > 0;
       end = line.name.find_last_of(" \t,;", end - 1)) {
    std::string name = line.name.substr(0, end);
    if (name.size() > 2 && name.front() == '"' && name.back() == '"') name = name.substr(1, name.size() - 2);
    for (const std::string& root : roots) {
      if (std::string path = locate_listed_file(root, name); is_plain_file(path)) return path;
    }
  }
  throw UserError({list, line.line}, "'{}' names no file", line.name)
      .hint("--root gives the folder that the names are in");
}

std::vector<std::string> in_list(const std::string& list, const std::string& root) {
  std::vector<std::string> roots = {root};
  const fs::path beside = fs::path(list).parent_path();
  if (root.empty() && !beside.empty()) roots.push_back(beside / "");
  std::vector<std::string> paths;
  for (const ListedFile& line : read_file_list(list)) paths.push_back(find_listed(line, roots, list));
  return paths;
}

std::vector<std::string> files_of(const std::string& input, const std::string& root) {
  std::error_code ignored;
  if (fs::is_directory(input, ignored)) return in_folder(input);
  if (!fs::exists(input, ignored)) throw UserError(Location{input}, "there is no such file or folder");
  if (has_image_ending(input)) return {input};
  // A pipe can be read only once, and is taken for a list.
  if (!is_plain_file(input) || looks_like_text(read_file_start(input, kContentSampleBytes)))
    return in_list(input, root);
  return {input};
}

}  // namespace

std::vector<std::string> find_image_files(const std::vector<std::string>& inputs, const std::string& root) {
  std::vector<std::string> paths;
  for (const std::string& input : inputs) {
    const std::vector<std::string> found = files_of(input, root);
    paths.insert(paths.end(), found.begin(), found.end());
  }
  return paths;
}

}  // namespace cortado
