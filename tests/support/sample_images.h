#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/images/image.h"

namespace cortado::testing {

// A file of tests/formats/images.
std::string sample_image_path(const std::string& name);

// What OpenCV made of one of them.
struct RecordedImage {
  std::string name, how;
  int channels = 0;
  Extent extent;
  uint32_t checksum = 0;
};
std::vector<RecordedImage> recorded_images();
uint32_t checksum(const Image& image);

// Pixel (y, x) has first + 10 * y + x in channel 0, and 100 more in each channel after it.
Image ramp_image(int channels, Extent extent, int first = 0);

}  // namespace cortado::testing
