#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"

namespace cortado {

// A line for each op with its time, the least that it must move and compute, and its share of the roofline: the time
// that the device's bandwidth or arithmetic would allow, over the time taken. Then the same by kind of op.
std::vector<std::string> kernel_table(const Program& program, const std::vector<OpTiming>& timings,
                                      const DeviceInfo& device);

}  // namespace cortado
