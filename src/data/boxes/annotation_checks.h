#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/annotations/annotation.h"
#include "formats/label_map.h"

// From what an annotation file says to the boxes of a record.
namespace cortado {

// Finds the label of a marked object in a label map. At first it goes by the map's names.
class ClassLookup {
 public:
  // A name with two labels is always refused, and with `refuses_repeats` any name that stands twice.
  ClassLookup(std::string label_map, bool refuses_repeats);

  void key_by_labels();
  // The map may name COCO's categories by their names, or by their ids as the SSD fork's does.
  void key_by_categories(const std::vector<CocoFile::Category>& categories);

  int label_of(const std::string& name) const;
  std::string display_name(int label) const;

 private:
  std::string path_;
  std::vector<NamedClass> classes_;
  std::map<std::string, int> labels_;
  std::map<std::string, std::string> category_names_;  // by id
};

// Something odd that does not stop a conversion.
struct Oddity {
  std::string kind;  // as a plural, such as "boxes without area"
  std::string message;
};

// Logs the first few oddities of each kind, and then how many there were.
class OddityLog {
 public:
  void add(const Oddity& oddity);
  void finish() const;

 private:
  std::map<std::string, int64_t> counts_;
};

struct AnnotationSubject {
  std::string file, image_name;
  Extent image;
};
// `annotation` is none if its file is missing. Refuses an unknown class.
std::vector<AnnotatedBox> checked_boxes(const std::optional<ImageAnnotation>& annotation,
                                        const AnnotationSubject& subject, const ClassLookup& classes,
                                        std::vector<Oddity>& oddities);

}  // namespace cortado
