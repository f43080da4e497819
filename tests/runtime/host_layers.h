#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cortado/host_layer.h"

// Layer types for these tests:
//   HostIdentity   copies each bottom to its top
//   HostGain       multiplies by its one weight, which starts as 1.5
//   HostSquares    a loss, as EuclideanLoss, which ignores the diff of its top as many Python layers do
//   HostRows       has no bottom, and gives 1 to 4 rows of 3 numbers that follow from its seed, and their sums
//   HostOneWay     an identity without a backward
//   Counted        an ordinary identity layer with a kernel that counts its runs
namespace cortado {

struct HostLog {
  std::vector<std::string> calls;                // of HostIdentity: "set_up", "reshape", "forward" and "backward"
  int kernel_runs = 0;                           // of Counted
  std::function<void(HostPass&)> after_forward;  // of HostIdentity

  int count(const std::string& call) const;
};

// Registers the types, and gives an empty log.
HostLog& fresh_host_log();

// A layer that reads and writes this blob.
std::string in_place(const std::string& type, const std::string& blob, const std::string& name = "host");

}  // namespace cortado
