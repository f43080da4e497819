#pragma once

#include <string>
#include <vector>

#include "job/average_precision.h"

// The average precisions of a detector as text, in all three versions.
namespace cortado {

// A line for each class. `names` is by label, and a class past its end goes by its number.
std::string precision_table(const DetectionTally& tally, const std::vector<std::string>& names);
// "mAP 0.7721 (11point), ..."
std::string precision_summary(const DetectionTally& tally);

}  // namespace cortado
