#include "importer/net_writer.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>

#include "base/lower_case.h"
#include "cortado/error.h"

namespace cortado::importer {
namespace {

// Layers are named on command lines and in HDF5 files, where other characters are awkward.
std::string plain(std::string name) {
  constexpr size_t kLongest = 200;
  if (name.size() > kLongest) name.erase(0, name.size() - kLongest);
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '.' && c != '-') c = c == '/' ? '.' : '_';
  }
  return name;
}

// Exporters store equal tensors once, such as the zeros that all biases start from. Those are not one weight, and their
// name is that of the first.
bool is_uniform(const StepBlob& blob) {
  const std::vector<float>& values = *blob.values.floats;
  return std::ranges::all_of(values, [&](float value) { return value == values[0]; });
}

// "layer1.0.conv1" from a blob "layer1.0.conv1.weight", and a parameter's whole name where it has no such end.
std::string name_from_weights(const Step& step, std::set<std::string>& seen) {
  std::vector<std::string> names;
  for (const StepBlob& blob : step.blobs) {
    if (seen.insert(blob.values.name).second || !is_uniform(blob)) names.push_back(blob.values.name);
  }
  for (const std::string& name : names) {
    for (const std::string_view end : {".weight", ".bias", "_weight", "_bias"}) {
      if (name.ends_with(end)) return plain(name.substr(0, name.size() - end.size()));
    }
  }
  if (step.blobs.size() != 1 || names.empty()) return "";
  const bool is_generated = names[0].starts_with("val_") || names[0].find_first_of(":/") != std::string::npos;
  return is_generated ? "" : plain(names[0]);
}

// "layer1.0.conv1" from a node "/layer1/layer1.0/conv1/Conv" or "layer1.0.conv1/Conv". Empty if the name only numbers
// the node.
std::string module_of(const std::string& node) {
  if (node.starts_with("node_") || node == "/") return "";
  if (!node.starts_with('/')) {
    const bool is_numbered = !node.empty() && std::isupper(static_cast<unsigned char>(node.front())) != 0 &&
                             node.find('_') != std::string::npos &&
                             std::isdigit(static_cast<unsigned char>(node.back())) != 0;
    const size_t slash = node.rfind('/');
    return slash != std::string::npos ? plain(node.substr(0, slash)) : is_numbered ? "" : plain(node);
  }
  std::string module, last;
  for (size_t begin = 1, end = 0; (end = node.find('/', begin)) != std::string::npos; begin = end + 1) {
    const std::string part = node.substr(begin, end - begin);
    module +=
        !last.empty() && part.starts_with(last + ".") ? part.substr(last.size()) : (module.empty() ? "" : ".") + part;
    last = part;
  }
  return plain(module);
}

std::string parent_of(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

std::string word_for(const std::string& type) {
  return type == "Pooling" ? "pool" : type == "Eltwise" ? "add" : type == "StridedSlice" ? "slice" : lower_case(type);
}

class UniqueNames {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }
  std::string take(const std::string& wanted) {
    std::string name = wanted;
    for (int& number = numbers_[wanted]; !taken_.insert(name).second;)
      name = fmt::format("{}_{}", wanted, ++number + 1);
    return name;
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> numbers_;
};

// Those with weights choose first, since files and solvers refer to them.
std::vector<std::string> layer_names(const std::vector<Step>& steps, const std::vector<Port>& inputs) {
  UniqueNames unique;
  std::vector<std::string> names(steps.size());
  std::set<std::string> seen;
  for (size_t i = 0; i < inputs.size(); ++i) names[i] = unique.take(inputs[i].name);
  for (const Step& step : steps) {
    if (step.blobs.empty()) continue;
    std::string name = name_from_weights(step, seen);
    if (name.empty() && !step.bottoms.empty()) name = module_of(step.node);
    if (!name.empty()) names[step.id] = unique.take(name);
  }
  for (const Step& step : steps) {
    if (!names[step.id].empty()) continue;
    const std::string type = word_for(step.layer.type());
    std::string module = module_of(step.node);
    if (module.empty() && !step.node.starts_with('/') && !step.bottoms.empty()) {
      // The module of what it reads, unless that is a constant.
      const auto first = std::ranges::find_if(step.bottoms, [&](int bottom) { return !steps[bottom].bottoms.empty(); });
      module = plain(parent_of(names[first == step.bottoms.end() ? step.bottoms[0] : *first]));
    }
    const bool tells_type = lower_case(module.substr(module.rfind('.') + 1)).find(type) != std::string::npos;
    names[step.id] = unique.take(tells_type ? module : module.empty() ? type : module + "." + type);
  }
  return names;
}

StoredBlob stored(const StepBlob& blob) {
  const Shape& shape = blob.values.shape;
  const std::vector<float>& from = *blob.values.floats;
  if (!blob.transposed) return {.shape = shape, .data = from};
  std::vector<float> data(from.size());
  const int64_t rows = shape[0], columns = shape[1];
  // In bands of columns, so that both sides stay in the cache.
  constexpr int64_t kBand = 32;
  for (int64_t band = 0; band < columns; band += kBand) {
    const int64_t end = std::min(band + kBand, columns);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = band; column < end; ++column) data[row * columns + column] = from[column * rows + row];
    }
  }
  return {.shape = shape, .data = std::move(data)};
}

// Blobs that are one initializer of the model stay one weight.
class Ties {
 public:
  explicit Ties(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      for (size_t i = 0; i < step.blobs.size(); ++i) {
        if (may_tie(step, i)) ++uses_[key_of(step.blobs[i])];
      }
    }
  }

  // Empty if the blob is not tied.
  std::string name_of(const Step& step, size_t i) {
    const Key key = key_of(step.blobs[i]);
    if (!may_tie(step, i) || uses_[key] < 2) return "";
    if (is_uniform(step.blobs[i]) && (i == 0 || name_of(step, 0).empty())) return "";
    const auto [entry, is_new] = names_.emplace(key, "");
    if (is_new) entry->second = unique_.take(plain(step.blobs[i].values.name));
    return entry->second;
  }

 private:
  using Key = std::tuple<std::string, const void*, Integers, bool>;

  static Key key_of(const StepBlob& blob) {
    return {blob.values.name, blob.values.floats.get(), blob.values.shape.to_vector(), blob.transposed};
  }
  static bool may_tie(const Step& step, size_t i) {
    return step.blobs[i].values.learns && !step.blobs[i].is_statistic && !step.blobs[i].values.name.empty();
  }

  std::map<Key, int> uses_;
  std::map<Key, std::string> names_;
  UniqueNames unique_;
};

void add_param_blocks(const Step& step, Ties& ties, caffe::LayerParameter& layer) {
  for (size_t i = 0; i < step.blobs.size(); ++i) {
    const std::string tie = ties.name_of(step, i);
    const bool is_frozen = !step.blobs[i].values.learns && !step.blobs[i].is_statistic;
    if (tie.empty() && !is_frozen) continue;
    while (layer.param_size() <= static_cast<int>(i)) {
      const bool stays =
          step.blobs[layer.param_size()].is_statistic || (layer.param_size() == static_cast<int>(i) && is_frozen);
      caffe::ParamSpec& spec = *layer.add_param();
      if (stays) spec.set_lr_mult(0);
      if (stays) spec.set_decay_mult(0);
    }
    if (!tie.empty()) layer.mutable_param(static_cast<int>(i))->set_name(tie);
  }
}

// Otherwise they would be outputs.
void silence_unused_inputs(const std::vector<Step>& steps, const std::vector<std::string>& names,
                           ImportedModel& model) {
  std::set<int> read;
  for (const Step& step : steps) read.insert(step.bottoms.begin(), step.bottoms.end());
  caffe::LayerParameter layer;
  for (int i = 0; i < std::ssize(model.inputs); ++i) {
    if (!read.contains(i)) layer.add_bottom(model.inputs[i].name);
  }
  if (layer.bottom().empty()) return;
  UniqueNames unique;
  for (const std::string& name : names) unique.reserve(name);
  layer.set_name(unique.take("unused_inputs"));
  layer.set_type("Silence");
  *model.net.add_layer() = layer;
}

}  // namespace

void write_steps(const Translation& translation, ImportedModel& model) {
  const std::vector<Step>& steps = translation.steps;
  const std::vector<std::string> names = layer_names(steps, model.inputs);
  std::vector<std::string> tops(steps.size());
  for (size_t i = 0; i < model.inputs.size(); ++i) tops[i] = model.inputs[i].name;
  for (size_t i = 0; i < model.outputs.size(); ++i) tops[translation.outputs[i]] = model.outputs[i].name;
  UniqueNames unique;
  for (const std::string& top : tops) unique.reserve(top);

  Ties ties(steps);
  for (const Step& step : steps) {
    if (tops[step.id].empty()) tops[step.id] = unique.take(names[step.id]);
    caffe::LayerParameter& layer = *model.net.add_layer() = step.layer;
    layer.set_name(names[step.id]);
    for (const int bottom : step.bottoms) layer.add_bottom(tops[bottom]);
    layer.add_top(tops[step.id]);
    if (step.id < std::ssize(model.inputs)) {
      caffe::BlobShape& shape = *layer.mutable_input_param()->add_shape();
      for (const int64_t size : model.inputs[step.id].shape.dims()) shape.add_dim(size);
    }
    add_param_blocks(step, ties, layer);
    if (step.blobs.empty()) continue;
    StoredLayer& weights = model.weights.layers.emplace_back(StoredLayer{.name = layer.name(), .type = layer.type()});
    for (const StepBlob& blob : step.blobs) weights.blobs.push_back(stored(blob));
  }
  silence_unused_inputs(steps, names, model);
}

}  // namespace cortado::importer
