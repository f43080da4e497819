#pragma once

#include "backends/convolution_reference.h"

// The cases that any list of convolutions is made of.
namespace cortado::op_table {

// Forward, and both gradients.
Case directions(const std::string& why, const Convolution& c, bool tune = false);
Case forward_and_data_gradient(const std::string& why, const Convolution& c);
Case weight_gradient_only(const std::string& why, const Convolution& c);
Case with_bias(const std::string& why, const Convolution& c, bool rectify);

}  // namespace cortado::op_table
