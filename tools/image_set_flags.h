#pragma once

#include <vector>

#include "command.h"
#include "data/converters.h"

// What convert_imageset and convert_annoset share: their flags, and the arguments ROOT LIST DB.
namespace cortado {

std::vector<Flag> with_image_set_flags(std::vector<Flag> own);
ImageSetOptions image_set_options(const Arguments& arguments);

}  // namespace cortado
