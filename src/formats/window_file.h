#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/images/image.h"

namespace cortado {

// R-CNN's list of images, each with windows and how well they overlap an object.
struct WindowFile {
  struct Picture {
    std::string name;
    int line = 0;
  };
  struct Entry {
    int image = 0;  // its place among the images
    int label = 0;
    float overlap = 0;
    Window window;
    int line = 0;
  };
  int channels = 0;  // 1 or 3
  std::vector<Picture> images;
  std::vector<Entry> windows;
};

// For each image: "# INDEX", its name, channels, height, width, a count, and that many "CLASS OVERLAP X1 Y1 X2 Y2".
WindowFile read_window_file(const std::string& path);

}  // namespace cortado
