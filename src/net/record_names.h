#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "net/net.h"

// What a net's data says of its classes and files.
namespace cortado {

// In the order of their numbers. Empty unless the net's sources name one set of classes.
std::vector<std::string> class_names_of(const Net& net);

// The image file at that position (see Source::position) of the net's first source of files; empty if it has none.
std::string image_file_at(const Net& net, int64_t position);

}  // namespace cortado
