#include "onnx/free_axes.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "data/graph_batch.h"
#include "ir/builder.h"
#include "layers/builtin.h"
#include "layers/region_layer.h"
#include "layers/row_lists.h"
#include "layers/sources.h"

namespace cortado::onnx {
namespace {

bool is_recurrent(const NetLayer& layer) {
  return layer.bottoms.size() > 1 && dynamic_cast<const CarryingLayer*>(layer.layer.get()) != nullptr;
}

}  // namespace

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
  if (inputs.empty()) {
    free_graph_sizes();
    return;
  }

  // A recurrent layer's `cont` is T x N. Inputs that start so are sequences, and the others are N x ..., or 1 x N x H.
  for (const NetLayer& layer : net.layers()) {
    if (!is_recurrent(layer)) continue;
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

  // There may be any number of regions, whatever the number of images.
  std::vector<Axis> regions;
  for (const NetLayer& layer : net.layers()) {
    if (dynamic_cast<const RegionLayer*>(layer.layer.get()) == nullptr) continue;
    if (inputs.size() > 1 && std::erase(inputs, layer.bottoms[1]) > 0) regions.push_back({layer.bottoms[1], 0});
  }
  if (!try_to_free("regions", regions)) free_list_rows();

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
    return is_recurrent(layer) &&
           std::find(layer.bottoms.begin() + 2, layer.bottoms.end(), blob) != layer.bottoms.end();
  });
}

bool FreeAxes::try_to_free(const std::string& name, const std::vector<Axis>& axes) {
  if (axes.empty()) return false;
  // Empty if the layers refuse those sizes.
  const auto shapes_at = [&](const auto& resize) -> std::vector<Shape> {
    std::map<std::string, Shape> shapes;
    for (const Axis& free : axes) {
      const Blob& blob = net_.blobs()[free.blob];
      const int64_t size = resize(blob.shape[free.axis]);
      if (size < 1 || size == blob.shape[free.axis]) return {};
      shapes[blob.name] = blob.shape.with(free.axis, size);
    }
    const std::unique_ptr<Net> trial = deploy_.try_shapes(net_, shapes);
    std::vector<Shape> all;
    for (size_t i = 0; trial != nullptr && i < trial->blobs().size(); ++i) all.push_back(trial->blobs()[i].shape);
    return all;
  };
  // Twice the size keeps what must divide it. Half of it is for a net whose blobs would grow too large.
  for (const bool grow : {true, false}) {
    const auto resized = [&](int64_t size) { return grow ? 2 * size : size / 2; };
    const std::vector<Shape> first = shapes_at(resized);
    if (first.empty()) continue;
    // An odd size shows up rounding.
    std::vector<Shape> second = shapes_at([&](int64_t size) { return resized(size) + 1; });
    if (second.empty() && grow) second = shapes_at([](int64_t size) { return 3 * size; });
    adopt(name, first, second.empty() ? first : second);
    return true;
  }
  return false;
}

// A graph's size comes from its files, and so is changed in the feeds of a trace.
void FreeAxes::free_graph_sizes() {
  const auto shapes_with_more = [&](bool of_nodes, int64_t more) {
    FeedSpecs specs = net_.feed_specs();
    for (size_t feeder = 0; feeder < specs.size(); ++feeder) {
      if (source_kind(*net_.layers()[net_.feeders()[feeder].layer].definition) != SourceKind::kGraphs) continue;
      std::vector<TensorSpec>& feeds = specs[feeder];
      const int64_t nodes = feeds[kGraphOfNode].shape[0];
      for (size_t i = 0; i < feeds.size(); ++i) {
        const bool by_node = i == kGraphOfNode || i == kTargetStarts || i == kSourceStarts ||
                             (i >= kFirstGraphTable && feeds[i].shape[0] == nodes);
        if (of_nodes ? by_node : i == kGraphStarts) feeds[i].shape = feeds[i].shape.with(0, feeds[i].shape[0] + more);
      }
    }
    return shapes_for(specs);
  };
  for (const bool of_nodes : {true, false}) {
    try {
      adopt(of_nodes ? "nodes" : "graphs", shapes_with_more(of_nodes, 1), shapes_with_more(of_nodes, 2));
    } catch (const UserError&) {
      continue;  // as with weights for each node
    }
  }
}

// The rows of a list that other layers read come from the host, and so are changed in the feeds too.
void FreeAxes::free_list_rows() {
  const auto is_read = [](const NetLayer& layer) { return layer.trims_lists; };
  const auto layer = std::ranges::find_if(net_.layers(), is_read);
  if (layer == net_.layers().end()) return;
  const auto shapes_with_more = [&](int64_t more) {
    FeedSpecs specs = net_.feed_specs();
    for (int top = 0; top < std::ssize(layer->tops); ++top) {
      Shape& shape = specs[layer->feeder][top].shape;
      const auto list = dynamic_cast<const ListMaker&>(*layer->layer).list_of(top);
      if (list) shape = shape.with(list->axis, shape[list->axis] + more);
    }
    return shapes_for(specs);
  };
  try {
    adopt("regions", shapes_with_more(1), shapes_with_more(2));
  } catch (const UserError&) {
    return;  // the layer's exporter refuses the net
  }
}

std::vector<Shape> FreeAxes::shapes_for(const FeedSpecs& specs) const {
  Builder builder("trial", Target{});
  std::vector<Shape> shapes;
  for (const Value blob : net_.trace(builder, specs, {.calls_host = false}).blobs) shapes.push_back(blob.shape());
  return shapes;
}

void FreeAxes::adopt(const std::string& name, const std::vector<Shape>& first, const std::vector<Shape>& second) {
  const size_t known = names_.size(), sample = Dim::first_sample_of(known);
  for (int blob = 0; blob < std::ssize(dims_); ++blob) {
    for (int axis = 0; axis < std::ssize(dims_[blob]); ++axis) {
      Dim::Samples<int64_t> sizes = dims_[blob][axis].sizes();
      sizes.at(sample) = first[blob][axis];
      sizes.at(sample + 1) = second[blob][axis];
      dims_[blob][axis] = Dim(sizes);
      if (names_.size() == known && sizes[sample] != sizes[0]) names_.emplace_back(name, Axis{blob, axis});
    }
  }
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
