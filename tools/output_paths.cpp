#include "output_paths.h"

#include <filesystem>

#include "base/atomic_file.h"
#include "cortado/error.h"

namespace cortado {

void check_output(const std::string& path, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code missing;
    if (std::filesystem::equivalent(path, input, missing)) {
      throw UserError("writing '{}' would replace an input of this command", path).hint("choose another --output");
    }
  }
  check_writable(path);
}

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw UserError(Location{path}, "cannot make the folder: {}", error.message());
}

}  // namespace cortado
