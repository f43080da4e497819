#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/record_order.h"
#include "data/source.h"
#include "data/transform.h"

// The sources of the Data, ImageData and DenseImageData layers. A batch has the size of its first sample.
namespace cortado {

// A mean image, whose sizes every image must have.
struct MeanFile {
  std::string path;
  int channels = 0;
  Extent extent;
};

struct ImageSourceOptions {
  int batch_size = 1;
  OrderOptions order;
  Colors colors = Colors::kAsStored;  // for image files
  Extent resize;                      // of image files, before the transform; none if 0 x 0
  bool scaled_jpeg_decode = false;
  Transform transform;
  std::optional<MeanFile> mean;
};

// The feeds of these sources.
enum ImageFeed : uint8_t {
  kPixelsFeed,  // N x C x H x W bytes, or floats if the records hold floats
  kLabelsFeed,  // N floats; for pairs, N x 1 x H x W bytes
  // With a mean file and a transform that moves pixels, where in the mean's plane each value comes from: the sum of
  kMeanRowsFeed,     // N x 1 x H x 1 floats, and
  kMeanColumnsFeed,  // N x 1 x 1 x W floats
};

std::unique_ptr<Source> open_database_source(const std::string& path, const ImageSourceOptions& images,
                                             const SourceOptions& options);
std::unique_ptr<Source> open_image_list_source(const std::string& list, const std::string& root,
                                               const ImageSourceOptions& images, const SourceOptions& options);
// Images and their label images, which are cropped and mirrored together. A mean file has the size of the crop, and
// does not move with it.
std::unique_ptr<Source> open_image_pair_source(const std::string& list, const std::string& root,
                                               const ImageSourceOptions& images, const SourceOptions& options);

}  // namespace cortado
