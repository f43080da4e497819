#pragma once

#include <string>
#include <vector>

namespace cortado {

// The images at any depth under a folder, in the order of their paths. Refuses a folder that has none. A warning names
// the files that are skipped, other than text.
std::vector<std::string> find_images_in_folder(const std::string& folder);

bool is_folder(const std::string& path);

}  // namespace cortado
