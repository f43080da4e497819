#include "base/module_path.h"

#include <dlfcn.h>

#include <filesystem>

namespace cortado {

std::string module_path(const std::string& file) {
  // Not an exported symbol, whose address may lie in the program that links this library.
  static constexpr char kInThisLibrary = 0;
  Dl_info self{};
  dladdr(&kInThisLibrary, &self);
  return std::filesystem::path(self.dli_fname).parent_path() / file;
}

}  // namespace cortado
