#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "formats/lists.h"

// Labelled image files: a folder for each class, a list, or a table.
namespace cortado {

struct ImageSetReading {
  std::string root;  // of the names in a list
  std::string image_column;
  std::vector<std::string> label_columns;
  std::string label_separator;  // if given, a label is any number of classes

  // The classes in the order of their numbers, if that is settled, and what settled it: "the training data".
  std::vector<std::string> class_names;
  std::string origin_of_names;

  enum class Use : uint8_t {
    kNone,  // so images need no folder of a class
    kAny,
    kClasses,  // a fraction is refused
    kValues,   // a name is refused, and a folder's name is a number
  };
  Use use = Use::kAny;
};

struct ImageSet {
  enum class Kind : uint8_t {
    kNumbers,    // `width` for each image
    kClasses,    // the number of each image's class, which the source names
    kClassSets,  // 1 or 0 for each of the `width` classes
  };

  std::string source, root;
  std::vector<ListedFile> files;  // on line 0 in a folder
  Kind kind = Kind::kNumbers;
  int width = 1;
  std::vector<float> numbers;                // unless kClassSets
  std::vector<std::vector<int>> class_sets;  // if kClassSets
  std::vector<std::string> names;            // of the classes, or of several numbers; may be empty for kNumbers

  bool has(int64_t index) const { return index < size(); }
  int64_t size() const { return std::ssize(files); }
  std::string path_of(int64_t index) const;
  void write_labels(int64_t index, std::span<float> labels) const;
};

// Has at least one image. Unless the options settle it, classes are numbered in the order of sort_class_names().
ImageSet read_image_set(const std::string& source, const ImageSetReading& options);

// By their bytes, or by their values if all are whole numbers.
void sort_class_names(std::vector<std::string>& names);

}  // namespace cortado
