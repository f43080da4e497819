#pragma once

#include <string>
#include <vector>

namespace cortado {

// An item of SSD's label maps: item { name: "cat" label: 1 display_name: "Cat" }
struct NamedClass {
  std::string name;  // as annotation files have it
  int label = 0;
  std::string display_name;  // the name, if the file gives none
};

// In the file's order. Refuses a file without items, and an item without a name or a label.
std::vector<NamedClass> read_label_map(const std::string& path);

// The display name of each label from 0 on, and "class 7" for one that the map lacks. The first item of a label counts.
std::vector<std::string> read_display_names(const std::string& path);
// The same, but none if the file cannot be read.
std::vector<std::string> try_display_names(const std::string& path);
// The same for a label map, and for any other file a name from each line.
std::vector<std::string> read_names_or_label_map(const std::string& path);

std::string format_label_map(const std::vector<NamedClass>& classes);

}  // namespace cortado
