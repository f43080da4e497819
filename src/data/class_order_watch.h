#pragma once

#include <memory>
#include <string>

#include "data/source.h"

namespace cortado {

// Passes on the batches of a source that is not shuffled, and warns once if its records turn out to be sorted by class.
// `feed` holds one float for each record. `description` is a phrase such as "layer 'data' ('train.txt')".
std::unique_ptr<Source> watch_class_order(std::unique_ptr<Source> source, size_t feed, std::string description);

}  // namespace cortado
