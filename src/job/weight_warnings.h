#pragma once

#include <string>
#include <vector>

#include "net/net.h"

// Likely mistakes in how a net's first weights and statistics come about. None is refused, since a program may set the
// weights later, and a run may be meant only to write them out.
namespace cortado {

class Engine;

// `zero_params` are those of Net::params() whose fillers gave only zeros.
void warn_of_zero_weights(const Net& net, const std::vector<int>& zero_params);
// Of layers of a train net that normalise by stored statistics which nothing has filled, and nothing will.
void warn_of_missing_statistics(const Net& net, Engine& engine);
// Of layers of a test net that have stored statistics, and use each batch's instead.
void warn_of_batch_statistics_in_test(const Net& net);

// "'a', 'b', 'c' and 4 more"
std::string list_names(const std::vector<std::string>& names);

}  // namespace cortado
