#pragma once

#include <string>
#include <vector>

namespace cortado {

struct SizedImage {
  std::string name;
  int height = 0, width = 0;
};

// SSD's name_size_file, whose lines are "NAME HEIGHT WIDTH". A name may hold spaces. Refuses any other line with its
// place, and a file without lines.
std::vector<SizedImage> read_image_sizes(const std::string& path);

}  // namespace cortado
