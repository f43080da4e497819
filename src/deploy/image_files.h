#pragma once

#include <string>
#include <vector>

namespace cortado {

// The image files that each of `inputs` stands for: itself, those under a folder in the order of their paths, or those
// of a list. A list's line is a name, and perhaps a label after it. Names are looked for under `root` if that is given,
// else in the working folder and then beside the list. A warning names the files of a folder that are skipped, other
// than text.
std::vector<std::string> find_image_files(const std::vector<std::string>& inputs, const std::string& root);

}  // namespace cortado
