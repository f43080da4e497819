#pragma once

#include <string>
#include <vector>

namespace cortado {

// Refuses, before any work is done, a file that cannot be written or that is one of the command's inputs.
void check_output(const std::string& path, const std::vector<std::string>& inputs);

// With the folders above it, unless it exists.
void make_folder(const std::string& path);

}  // namespace cortado
