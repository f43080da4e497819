#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/image_sets/image_set.h"

// A user's photos, checked and divided into those to train on and those to validate with.
namespace cortado {

enum class PhotoTask : uint8_t {
  kClassify,  // one class for each photo
  kTag,       // any number of classes
  kRegress,   // one or several values
};

struct SplitOptions {
  ImageSetReading reading;  // its use is kValues for a regression
  double validation_share = 0.2;
  bool share_is_given = false;  // which folders that are already divided cannot follow
  uint64_t seed = 0;
};

struct LabelledPhoto {
  std::string name;           // under the root
  std::vector<float> labels;  // the number of its class, 1 or 0 for each class, or its values
};

struct PhotoSplit {
  std::string root;  // absolute, with a slash at its end
  PhotoTask task = PhotoTask::kClassify;
  std::vector<std::string> names;  // one for each output of the net
  std::vector<LabelledPhoto> training, validation;
  bool was_divided = false;  // by the user's own folders
};

// `photos` is a folder of classes, a folder with such folders for training and validation, or a list or table. Photos
// that cannot be decoded are left out, with a warning. The same photos and seed always give the same split.
PhotoSplit split_photos(const std::string& photos, const SplitOptions& options);

// With a header. In a table of tags or values, each name is the title of a column.
std::string to_csv(const PhotoSplit& split, const std::vector<LabelledPhoto>& photos);

}  // namespace cortado
