#pragma once

#include <string>

namespace cortado {

// What to give dlopen to get the `library` that `dependent`, a shared object, would get. dlopen by itself would pass
// over the folders that are written in `dependent`.
std::string resolve_library(const std::string& library, const std::string& dependent);

}  // namespace cortado
