#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/label_samples.h"
#include "data/record_order.h"
#include "data/record_survey.h"
#include "data/source.h"
#include "data/transform.h"

// The sources of the Data, ImageData and DenseImageData layers. A batch has the size of its first sample.
namespace cortado {

struct ImageSet;

// A mean image, whose sizes every image must have.
struct MeanFile {
  std::string path;
  int channels = 0;
  Extent extent;
};

// What the images of a source stand for.
enum class ImageContent : uint8_t {
  kPixels,
  kClasses,        // they are label images, if they have one channel or a palette
  kScaledClasses,  // their gray levels become classes by the layer's mean and scale
};

struct ImageSourceOptions {
  int batch_size = 1;
  OrderOptions order;
  Colors colors = Colors::kAsStored;  // for image files
  Extent resize;                      // of image files, before the transform; none if 0 x 0
  bool scaled_jpeg_decode = false;
  Transform transform;
  std::optional<MeanFile> mean;
  ImageContent content = ImageContent::kPixels;  // of the pixels feed
  ClassScaling scaling;                          // for kScaledClasses
  bool labels_are_gray_levels = false;           // of pairs: the second image is a target for regression
};

// The feeds of these sources.
enum ImageFeed : uint8_t {
  kPixelsFeed,  // N x C x H x W bytes, or floats if the records hold floats or classes
  kLabelsFeed,  // N floats, or N x K if records have several labels; for pairs, N x 1 x H x W floats
  // With a mean file and a transform that moves pixels, where in the mean's plane each value comes from: the sum of
  kMeanRowsFeed,     // N x 1 x H x 1 floats, and
  kMeanColumnsFeed,  // N x 1 x 1 x W floats
};

std::unique_ptr<Source> open_database_source(const std::string& path, const ImageSourceOptions& images,
                                             const SourceOptions& options);
std::unique_ptr<Source> open_image_set_source(std::shared_ptr<const ImageSet> set, const ImageSourceOptions& images,
                                              const SourceOptions& options);
// Images and their label images, which are cropped and mirrored together. A mean file has the size of the crop, and
// does not move with it.
std::unique_ptr<Source> open_image_pair_source(const std::string& list, const std::string& root,
                                               const ImageSourceOptions& images, const SourceOptions& options);

// These use only the options' colours and resizing.
RecordSurvey survey_database(const std::string& path, const ImageSourceOptions& images);
RecordSurvey survey_image_set(std::shared_ptr<const ImageSet> set, const ImageSourceOptions& images);
RecordSurvey survey_image_pairs(const std::string& list, const std::string& root, const ImageSourceOptions& images);

}  // namespace cortado
