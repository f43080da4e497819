#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/annotations/annotation.h"

namespace cortado {

struct AnnotatedImage {
  std::string name;                           // under the root
  std::string id;                             // by which result files know it
  std::string annotation_name;                // under the root too
  std::optional<ImageAnnotation> annotation;  // in place of that, from a COCO file
  int line = 0;
};

struct AnnotatedList {
  std::vector<AnnotatedImage> images;
  std::vector<CocoFile::Category> categories;  // of a COCO file
};

// Takes lines of "IMAGE ANNOTATION"; or a PASCAL VOC image set, whose lines name files in the root's JPEGImages and
// Annotations; or a COCO file, whose name ends in ".json".
AnnotatedList read_annotated_list(const std::string& path, const std::string& root);

}  // namespace cortado
