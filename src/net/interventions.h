#pragma once

#include <map>

#include "net/net.h"

namespace cortado {

// What a caller writes into a pass, by index in Net::blobs(). Each value must have its blob's shape.
struct Interventions {
  std::map<int, Value> blobs;      // stand in for what their layers compute, and pass no gradient back to them
  std::map<int, Value> gradients;  // are added to those that the losses give
};

// As Net::trace.
Trace trace_with(const Interventions& interventions, const Net& net, Builder& builder, const FeedSpecs& specs,
                 const TraceOptions& options);

}  // namespace cortado
