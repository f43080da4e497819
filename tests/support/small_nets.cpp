#include "support/small_nets.h"

#include <algorithm>
#include <sstream>

#include "formats/prototxt/prototxt.h"
#include "proto/caffe.pb.h"

namespace cortado {

const std::vector<TestDevice>& test_devices() {
  // Never destroyed, since CUDA may be gone by the time that statics are.
  static const auto* const kDevices = [] {
    auto* devices = new std::vector<TestDevice>();
    devices->push_back({"cpu", {}, make_cpu_backend()});
    if (count_cuda_devices() > 0) devices->push_back({"gpu", {.gpu = true}, make_cuda_backend(0)});
    return devices;
  }();
  return *kDevices;
}

Shape shape_from(const std::string& text) {
  std::vector<int64_t> dims;
  std::istringstream stream(text == "scalar" ? "" : text);
  for (std::string dim; std::getline(stream, dim, 'x');) dims.push_back(std::stoll(dim));
  return Shape(dims);
}

std::string shape_block(const Shape& shape) {
  std::string text = "shape {";
  for (const int64_t dim : shape.dims()) text += fmt::format(" dim: {}", dim);
  return text + " }";
}

std::unique_ptr<Net> net_from(const std::string& text, NetOptions options) {
  options.log = false;
  if (!options.training) options.training = true;
  return std::make_unique<Net>(parse_net(text, "net.prototxt"), options);
}

std::vector<Batch> fed_values(const Net& net, const std::vector<std::vector<float>>& values) {
  std::vector<Batch> batches(net.feeders().size());
  for (size_t i = 0; i < values.size(); ++i) {
    const std::span<float> tensor = batches.at(0).emplace_back(net.feeders()[0].specs.at(i)).as<float>();
    CORTADO_ASSERT(tensor.size() == values[i].size());
    std::copy(values[i].begin(), values[i].end(), tensor.begin());
  }
  return batches;
}

std::string error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const UserError& error) {
    return error.what();
  }
  return "";
}

}  // namespace cortado
