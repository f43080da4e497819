#pragma once

#include <string>

namespace cortado {

// Where a module that is loaded on demand is, or would be: beside this library.
std::string module_path(const std::string& file);

}  // namespace cortado
