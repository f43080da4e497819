#include "deploy/image_files.h"

#include <filesystem>

#include "base/input_file.h"
#include "cortado/error.h"
#include "formats/image_sets/image_folder.h"
#include "formats/images/image.h"
#include "formats/lists.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;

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
  if (is_folder(input)) return find_images_in_folder(input);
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
