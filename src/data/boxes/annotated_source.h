#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "data/boxes/box_transform.h"
#include "data/image_source.h"

// The source of AnnotatedData. It has the feeds of ImageFeed, except that the labels of records for detection are
// 1 x 1 x R x kBoxRowWidth: image, class, instance, four corners, and 1 if the box is difficult. Spare rows hold -1.
namespace cortado {

constexpr int kBoxRowWidth = 8;

struct AnnotatedSourceOptions {
  ImageSourceOptions images;  // the steps do the resizing
  BoxTransform steps;
  bool expects_boxes = false;  // even of records that do not say that they are for detection
  // Gives R for a number of boxes. Without it, R is that number, or 1 if there are none.
  std::function<int64_t(int64_t boxes)> room;
};

struct AnnotatedSource {
  std::unique_ptr<Source> source;
  bool has_boxes = false;
  int64_t first_record_boxes = 0;
};
AnnotatedSource open_annotated_source(const std::string& path, const AnnotatedSourceOptions& annotated,
                                      const SourceOptions& options);

}  // namespace cortado
