#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "net/net.h"
#include "support/net_probe.h"

namespace cortado {

struct TestDevice {
  std::string name;
  Target target;  // in fp32
  std::unique_ptr<Backend> backend;
};
// The CPU, then a GPU if there is one.
const std::vector<TestDevice>& test_devices();

// "2x3x4", or "scalar".
Shape shape_from(const std::string& text);
// "shape { dim: 2 dim: 3 }".
std::string shape_block(const Shape& shape);

// From prototxt, which errors know as net.prototxt. It logs nothing, and is a TRAIN net unless the options say.
std::unique_ptr<Net> net_from(const std::string& text, NetOptions options = {});

// One float tensor for each top of the net's first feeder, an Input layer.
std::vector<Batch> fed_values(const Net& net, const std::vector<std::vector<float>>& values);

// The whole text of the UserError that `action` throws, or "" if it throws none.
std::string error_from(const std::function<void()>& action);

}  // namespace cortado
