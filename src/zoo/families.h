#pragma once

#include <functional>
#include <map>
#include <string>

#include "zoo/zoo.h"

namespace cortado::zoo {

// By the architecture's name.
using Generators = std::map<std::string, std::function<caffe::NetParameter(const Request&)>>;

Generators resnets();
Generators convnexts();
Generators vits();

}  // namespace cortado::zoo
