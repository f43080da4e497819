#include "base/missing_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <string_view>

#include "base/lower_case.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;

std::string without_case_and_strays(std::string_view name) {
  std::string plain = lower_case(name);
  std::erase_if(plain, [](char c) { return std::string_view(" ,;'\"").find(c) != std::string_view::npos; });
  // A copied path brings along zero-width spaces and marks of writing direction.
  for (size_t at = 0; (at = plain.find("\xE2\x80", at)) != std::string::npos;) plain.erase(at, 3);
  for (size_t at = 0; (at = plain.find("\u00A0", at)) != std::string::npos;) plain.erase(at, 2);
  return plain;
}

// A near spelling will not do here: images and snapshots differ in one digit.
std::string look_alike(const fs::path& path) {
  const std::string name = path.filename().string(), plain = without_case_and_strays(name);
  std::error_code problem;
  for (fs::directory_iterator entry(path.has_parent_path() ? path.parent_path() : ".", problem);
       !problem && entry != fs::directory_iterator(); entry.increment(problem)) {
    const fs::path other = entry->path().filename();
    if (without_case_and_strays(other.string()) == plain || other.stem() == name ||
        name.starts_with(other.string() + " ")) {
      return (path.parent_path() / other).string();
    }
  }
  return "";
}

}  // namespace

std::string why_missing(const std::string& path) {
  if (path.ends_with('\r')) return "the name ends in a carriage return: save the script with Unix line ends";
  if (std::any_of(path.begin(), path.end(), [](unsigned char c) { return std::iscntrl(c) != 0; })) {
    return "the name holds a control character: a backslash in a prototxt starts an escape, so write paths with /";
  }
  if (path.starts_with('~') || path.find('$') != std::string::npos) {
    return "only a shell expands ~ and $NAME; write the path in full";
  }
  if (path.find('\\') != std::string::npos) return "the name holds a backslash; write / between folders";
  std::error_code problem;
  if (const fs::path target = fs::read_symlink(path, problem); !problem) {
    return fmt::format("it is a link to '{}', which is missing", target.string());
  }
  if (const std::string other = look_alike(path); !other.empty()) return fmt::format("did you mean '{}'?", other);
  const fs::path folder = fs::current_path(problem);
  if (path.starts_with('/') || problem) return "";
  return "a relative path starts from the working directory, " + folder.string();
}

}  // namespace cortado
