#pragma once

#include <string>
#include <vector>

#include "base/lower_case.h"
#include "cortado/error.h"
#include "formats/databases/annotated_datum.h"
#include "formats/images/image.h"

// The files in which people mark the objects of an image. A reader refuses what it cannot read, and leaves it to the
// caller to judge the boxes.
namespace cortado {

struct MarkedObject {
  std::string name;  // of its class; in JSON the category's id, and in text the class's number
  BoxCorners pixels;
  bool difficult = false;
  int line = 0;
};

struct ImageAnnotation {
  Extent size;  // 0 x 0 if the file does not tell
  std::vector<MarkedObject> objects;
};

// PASCAL VOC's.
ImageAnnotation read_xml_annotation(const std::string& path);
// One image's part of a COCO file, as the SSD fork's scripts split it.
ImageAnnotation read_json_annotation(const std::string& path);
// Lines of "CLASS X1 Y1 X2 Y2".
ImageAnnotation read_text_annotation(const std::string& path);

// A whole data set in COCO's format, such as instances_val2017.json.
struct CocoFile {
  struct Category {
    std::string id, name;
  };
  struct Picture {
    std::string id, file_name;
    ImageAnnotation annotation;
  };
  std::vector<Category> categories;
  std::vector<Picture> images;
};
CocoFile read_coco_file(const std::string& path);
inline bool is_coco_file_name(const std::string& path) { return lower_case(path).ends_with(".json"); }

// For the readers: both refuse a number that no image could have. A size with a side of 0, which some labelling tools
// write, counts as none.
float checked_coordinate(double value, const Location& place);
Extent checked_size(double height, double width, const Location& place);

}  // namespace cortado
