#include "onnx/free_axes.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace cortado::onnx {

Dim Dim::in_trial(size_t trial, int64_t size) const {
  Dim changed = *this;
  changed.sizes_.at(1 + trial) = size;
  return changed;
}

Dim Dim::operator*(const Dim& other) const {
  Dim result;
  for (size_t i = 0; i < sizes_.size(); ++i) result.sizes_[i] = sizes_[i] * other.sizes_[i];
  return result;
}

Dims sub(const Dims& dims, size_t begin, size_t end) {
  const auto at = [&](size_t axis) { return dims.begin() + static_cast<ptrdiff_t>(std::min(axis, dims.size())); };
  return {at(begin), at(end)};
}

Dim product(const Dims& dims, size_t begin, size_t end) {
  const Dims factors = sub(dims, begin, end);
  return std::accumulate(factors.begin(), factors.end(), Dim(1), std::multiplies<>());
}

Dims operator+(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

FreeAxes::FreeAxes(const DeployNet& deploy, const Net& net) : deploy_(deploy), net_(net) {
  for (const Blob& blob : net.blobs()) dims_.emplace_back(blob.shape.dims().begin(), blob.shape.dims().end());
  std::vector<int> inputs;
  for (const NetInput& input : deploy.inputs) {
    if (input.shape.rank() > 0) inputs.push_back(net.find_first_blob(input.name));
  }
  if (inputs.empty()) return;

  // A recurrent layer's `cont` is T x N. Inputs that start so are sequences, and the others are N x ..., or 1 x N x H.
  for (const NetLayer& layer : net.layers()) {
    if (layer.type != "LSTM" && layer.type != "RNN") continue;
    if (std::find(inputs.begin(), inputs.end(), layer.bottoms[1]) == inputs.end()) continue;
    std::vector<Axis> time, batch;
    const Shape& cont = net.blobs()[layer.bottoms[1]].shape;
    for (const int blob : inputs) {
      const Shape& shape = net.blobs()[blob].shape;
      const bool has_streams = shape.rank() >= 2 && shape[1] == cont[1], is_side_input = feeds_state_or_static(blob);
      if (has_streams && shape[0] == cont[0] && !is_side_input) time.push_back({blob, 0});
      if (has_streams && (!is_side_input || (shape.rank() == 3 && shape[0] == 1))) {
        batch.push_back({blob, 1});
      } else if (shape[0] == cont[1]) {
        batch.push_back({blob, 0});
      }
    }
    try_to_free("time", time);
    try_to_free("batch", batch);
    if (!empty()) return;
  }

  std::vector<Axis> alike, all;
  for (const int blob : inputs) {
    all.push_back({blob, 0});
    if (dims_[blob][0] == dims_[inputs[0]][0]) alike.push_back(all.back());
  }
  for (const std::vector<Axis>& axes : {alike, all, {all[0]}}) {
    if (try_to_free("batch", axes)) return;
  }
}

bool FreeAxes::feeds_state_or_static(int blob) const {
  return std::any_of(net_.layers().begin(), net_.layers().end(), [&](const NetLayer& layer) {
    return (layer.type == "LSTM" || layer.type == "RNN") &&
           std::find(layer.bottoms.begin() + 2, layer.bottoms.end(), blob) != layer.bottoms.end();
  });
}

bool FreeAxes::try_to_free(const std::string& name, const std::vector<Axis>& axes) {
  if (axes.empty()) return false;
  // Twice the size keeps what must divide it. Half of it is for a net whose blobs would grow too large.
  for (const bool grow : {true, false}) {
    std::map<std::string, Shape> shapes;
    for (const Axis& free : axes) {
      const Blob& blob = net_.blobs()[free.blob];
      const int64_t size = blob.shape[free.axis];
      if (!grow && size < 2) return false;
      shapes[blob.name] = blob.shape.with(free.axis, grow ? 2 * size : size / 2);
    }
    const std::unique_ptr<Net> trial = deploy_.try_shapes(net_, shapes);
    if (trial == nullptr) continue;
    for (size_t blob = 0; blob < dims_.size(); ++blob) {
      for (size_t axis = 0; axis < dims_[blob].size(); ++axis) {
        dims_[blob][axis] = dims_[blob][axis].in_trial(names_.size(), trial->blobs()[blob].shape.dims()[axis]);
      }
    }
    names_.emplace_back(name, axes[0]);
    return true;
  }
  return false;
}

Port::Axes FreeAxes::axes(const Dims& dims, const std::string& owner) const {
  Port::Axes result;
  for (const Dim& dim : dims) {
    const auto named = std::find_if(names_.begin(), names_.end(),
                                    [&](const auto& name) { return dims_[name.second.blob][name.second.axis] == dim; });
    if (!dim.is_free()) {
      result.emplace_back(dim.size());
    } else {
      result.emplace_back(named != names_.end() ? named->first : fmt::format("{}_axis{}", owner, result.size()));
    }
  }
  return result;
}

}  // namespace cortado::onnx
