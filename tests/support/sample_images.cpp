#include "support/sample_images.h"

#include <fstream>

namespace cortado::testing {

std::string sample_image_path(const std::string& name) { return CORTADO_SAMPLE_IMAGES "/" + name; }

std::vector<RecordedImage> recorded_images() {
  std::ifstream file(sample_image_path("expected.tsv"));
  std::string header;
  std::getline(file, header);
  std::vector<RecordedImage> rows;
  RecordedImage row;
  while (file >> row.name >> row.how >> row.channels >> row.extent.height >> row.extent.width >> row.checksum) {
    rows.push_back(row);
  }
  return rows;
}

// Adler-32.
uint32_t checksum(const Image& image) {
  constexpr uint32_t kModulus = 65521;
  uint32_t sum = 1, sum_of_sums = 0;
  for (const uint8_t byte : image.pixels) {
    sum = (sum + byte) % kModulus;
    sum_of_sums = (sum_of_sums + sum) % kModulus;
  }
  return sum_of_sums << 16 | sum;
}

Image ramp_image(int channels, Extent extent, int first) {
  Image image;
  image.reshape(channels, extent);
  for (int y = 0; y < extent.height; ++y) {
    for (int i = 0; i < extent.width * channels; ++i) {
      image.row(y)[i] = static_cast<uint8_t>(first + 10 * y + i / channels + 100 * (i % channels));
    }
  }
  return image;
}

}  // namespace cortado::testing
