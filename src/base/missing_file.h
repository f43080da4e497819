#pragma once

#include <string>

namespace cortado {

// A hint for UserError on why there is no such file or folder, or "" if nothing can be said.
std::string why_missing(const std::string& path);

}  // namespace cortado
