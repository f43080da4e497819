#pragma once

#include <string>

#include "deploy/model.h"
#include "onnx/graph.h"

namespace cortado::onnx {

struct ExportOptions {
  // What recurrent layers carry from one pass to the next becomes inputs and outputs. Otherwise it starts as zeros.
  bool expose_state = false;
};

// The inputs' preprocessing is part of the graph, and normalisation is folded into the weights. Throws a UserError
// that names a layer which cannot be exported.
ExportedModel export_model(Model model, const ExportOptions& options);

// A line for each input and output.
std::string describe_ports(const ExportedModel& model);

}  // namespace cortado::onnx
