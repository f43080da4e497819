#include "deploy/deploy_net.h"

#include <algorithm>
#include <set>

#include "deploy/inference_layers.h"
#include "deploy/input_survey.h"
#include "formats/prototxt/prototxt.h"
#include "layers/box_fields.h"
#include "layers/detector_inference.h"
#include "layers/sources.h"
#include "net/overrides.h"
#include "net/rules.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

using caffe::LayerParameter;

caffe::NetState state_of(const caffe::NetParameter& written, const DeployOptions& options, caffe::Phase phase) {
  caffe::NetState state = written.state();
  state.set_phase(phase);
  if (options.level) state.set_level(*options.level);
  for (const std::string& stage : options.stages) state.add_stage(stage);
  return state;
}

// The TEST net's layers. A file that has data only for training lends those data layers.
caffe::NetParameter apply_rules(const caffe::NetParameter& written, const DeployOptions& options) {
  const caffe::NetState testing = state_of(written, options, caffe::TEST);
  caffe::NetState for_data = testing;
  const auto feeds_tests = [&](const LayerParameter& layer) {
    return is_source_layer(layer) && is_included(layer, testing);
  };
  if (std::none_of(written.layer().begin(), written.layer().end(), feeds_tests)) for_data.set_phase(caffe::TRAIN);

  caffe::NetParameter net = written;
  net.clear_layer();
  net.clear_state();
  net.clear_force_backward();
  net.clear_debug_info();
  for (const LayerParameter& layer : written.layer()) {
    if (!is_included(layer, is_source_layer(layer) ? for_data : testing)) continue;
    LayerParameter& kept = *net.add_layer() = layer;
    kept.clear_include();
    kept.clear_exclude();
  }
  return net;
}

std::shared_ptr<const caffe::NetParameter> find_ties(const caffe::NetParameter& written) {
  const auto ties = std::make_shared<caffe::NetParameter>();
  for (const LayerParameter& layer : written.layer()) {
    const auto is_named = [](const caffe::ParamSpec& spec) { return !spec.name().empty(); };
    if (std::none_of(layer.param().begin(), layer.param().end(), is_named)) continue;
    LayerParameter& tie = *ties->add_layer();
    tie.set_name(layer.name());
    *tie.mutable_param() = layer.param();
    tie.add_exclude();  // an empty rule matches every net
  }
  return ties;
}

std::set<std::string> find_trained_layers(const caffe::NetParameter& written, const DeployOptions& options) {
  std::set<std::string> names;
  for (const LayerParameter& layer : written.layer()) {
    if (is_included(layer, state_of(written, options, caffe::TRAIN))) names.insert(layer.name());
  }
  return names;
}

std::vector<std::string> param_names(const LayerParameter& layer) {
  std::vector<std::string> names;
  for (const caffe::ParamSpec& spec : layer.param()) names.push_back(spec.name());
  return names;
}

// A layer that only the TEST net has is in no model, and a deploy file lacks the layer that it is tied to. So it takes
// that layer's name, under which every program finds its blobs. If the two share only some blobs, that layer is listed
// and ruled out instead.
void keep_ties_to_trained_layers(const DeployNet& net, caffe::NetParameter& file) {
  const std::unique_ptr<Net> built = net.make_net();
  std::set<std::string> missing;  // the names of blobs
  for (const LayerParameter& layer : file.layer()) {
    for (const std::string& name : param_names(layer)) missing.insert(name);
  }
  missing.erase("");
  for (const LayerParameter& layer : file.layer()) {
    if (!net.trained_layers.contains(layer.name())) continue;
    for (const std::string& name : param_names(layer)) missing.erase(name);
  }
  for (const LayerParameter& tie : net.ties->layer()) {
    const std::vector<std::string> names = param_names(tie);
    const auto is_missing = [&](const std::string& name) { return missing.contains(name); };
    if (!net.trained_layers.contains(tie.name()) || built->find_layer(tie.name()) >= 0 ||
        std::none_of(names.begin(), names.end(), is_missing))
      continue;
    const auto is_twin = [&](const LayerParameter& layer) {
      const int index = built->find_layer(layer.name());
      return index >= 0 && param_names(layer) == names && built->layers()[index].params.size() == names.size();
    };
    const auto twin = std::find_if(file.mutable_layer()->begin(), file.mutable_layer()->end(), is_twin);
    if (twin != file.mutable_layer()->end() && std::all_of(names.begin(), names.end(), is_missing)) {
      twin->set_name(tie.name());
    } else {
      *file.add_layer() = tie;
    }
    for (const std::string& name : names) missing.erase(name);
  }
}

// Benchmarks have DummyData for their data. Beside other data it is a part of the net.
bool becomes_input(const LayerParameter& layer, const caffe::NetParameter& net, const DeployOptions& options) {
  if (!is_source_layer(layer) || source_kind(layer) == SourceKind::kGraphs) return false;
  if (source_kind(layer) != SourceKind::kSynthetic) return true;
  const auto is_named = [&](const std::string& top) { return options.shapes.contains(top); };
  if (std::any_of(layer.top().begin(), layer.top().end(), is_named)) return true;
  const auto is_real = [](const LayerParameter& other) {
    return is_source_layer(other) && source_kind(other) != SourceKind::kSynthetic;
  };
  return std::none_of(net.layer().begin(), net.layer().end(), is_real) &&
         &*std::find_if(net.layer().begin(), net.layer().end(), is_source_layer) == &layer;
}

void join_all_graphs(LayerParameter& layer, const DeployOptions& options) {
  const auto is_named = [&](const std::string& top) { return options.shapes.contains(top); };
  if (options.batch_size > 0 || std::any_of(layer.top().begin(), layer.top().end(), is_named)) {
    throw UserError("layer '{}' gives all its graphs at once at inference, and takes neither --shape nor --batch_size",
                    layer.name());
  }
  layer.mutable_graph_data_param()->clear_batch_size();
  layer.mutable_graph_data_param()->clear_shuffle();
}

LayerParameter input_layer(const std::string& name, std::span<const NetInput> inputs) {
  LayerParameter layer;
  layer.set_name(name);
  layer.set_type("Input");
  for (const NetInput& input : inputs) {
    layer.add_top(input.name);
    layer.mutable_input_param()->add_shape()->mutable_dim()->Add(input.shape.dims().begin(), input.shape.dims().end());
  }
  return layer;
}

void set_batch_size(std::vector<NetInput>& inputs, int64_t batch_size) {
  if (batch_size == 0 || inputs.empty() || inputs[0].shape.rank() == 0) return;
  const int64_t old_size = inputs[0].shape[0];
  for (NetInput& input : inputs) {
    if (input.shape.rank() > 0 && input.shape[0] == old_size) input.shape = input.shape.with(0, batch_size);
  }
}

// Data layers, with the number of inputs that each gives.
using Sources = std::vector<std::pair<LayerParameter*, size_t>>;

void write_input_layers(const Sources& sources, std::span<const NetInput> inputs) {
  for (const auto& [layer, count] : sources) {
    *layer = input_layer(layer->name(), inputs.first(count));
    inputs = inputs.subspan(count);
  }
}

bool has_spare_rows(const DeployNet& net, int64_t samples) {
  if (samples == 0 || net.inputs.size() != 1) return false;
  const NetInput& input = net.inputs[0];
  return input.shape.rank() > 0 && input.shape[0] > samples &&
         net.try_shapes(*net.make_net(), {{input.name, input.shape.with(0, samples)}}) != nullptr;
}

// survey_input reads these fields back to the same Preprocessing.
void note_preprocessing(const NetInput& input, const Preprocessing& steps, LayerParameter& layer) {
  caffe::TransformationParameter& transform = *layer.mutable_transform_param();
  if (steps.scale != 1) transform.set_scale(steps.scale);
  // The shape gives the size of the crop, so one side is enough to say that there is one.
  if (steps.crops) transform.set_crop_size(std::min(input.shape[2], input.shape[3]));
  if (steps.mean_file.empty()) {
    transform.mutable_mean_value()->Add(steps.mean.data.begin(), steps.mean.data.end());
  } else {
    transform.set_mean_file(steps.mean_file);
  }
  transform.mutable_std_value()->Add(steps.std_values.begin(), steps.std_values.end());
  using Fields = caffe::TransformationParameter;
  if (steps.decoding.rgb) transform.set_channel_order(Fields::RGB);
  if (steps.decoding.shorter_side > 0) transform.set_shorter_side(steps.decoding.shorter_side);
  if (steps.decoding.interpolation != Interpolation::kOpenCv) {
    transform.set_interpolation(steps.decoding.interpolation == Interpolation::kBicubic ? Fields::BICUBIC
                                                                                        : Fields::BILINEAR);
  }
  if (steps.resizing) write_resizing(*steps.resizing, layer);
  if (steps.scaled_jpeg_decode) transform.set_scaled_jpeg_decode(true);
  if (!steps.turns_upright) layer.mutable_data_param()->set_force_encoded_color(false);
  if (steps.decoding.shorter_side == 0 && !steps.resizing && (steps.crops || !steps.resizes)) {
    layer.mutable_image_data_param()->set_new_height(steps.resizes ? steps.full.height : 0);
    layer.mutable_image_data_param()->set_new_width(steps.resizes ? steps.full.width : 0);
  }
}

}  // namespace

std::unique_ptr<Net> DeployNet::make_net(const std::map<std::string, Shape>& shapes) const {
  return std::make_unique<Net>(*definition, NetOptions{.training = false, .shapes = shapes, .log = false});
}

std::unique_ptr<Net> DeployNet::try_shapes(const Net& usual, const std::map<std::string, Shape>& shapes) const {
  try {
    std::unique_ptr<Net> net = make_net(shapes);
    const auto same_shape = [](const Parameter& a, const Parameter& b) { return a.shape == b.shape; };
    return std::equal(usual.params().begin(), usual.params().end(), net->params().begin(), same_shape) ? std::move(net)
                                                                                                       : nullptr;
  } catch (const UserError&) {
    return nullptr;
  }
}

DeployNet derive_deploy_net(const caffe::NetParameter& written, const DeployOptions& options) {
  check_shape_names(written, {.shapes = options.shapes});
  const auto net = std::make_shared<caffe::NetParameter>(apply_rules(written, options));
  adapt_detector_to_inference(*net);
  const InferenceOutputs outputs = keep_inference_layers(*net, options.blobs);
  DeployNet deploy{.definition = net,
                   .ties = find_ties(written),
                   .trained_layers = find_trained_layers(written, options),
                   .outputs = outputs.names,
                   .class_scores = outputs.class_scores,
                   .regressions = outputs.regressions};

  std::set<std::string> used(options.blobs.begin(), options.blobs.end());
  used.insert(deploy.outputs.begin(), deploy.outputs.end());
  for (const LayerParameter& layer : net->layer()) used.insert(layer.bottom().begin(), layer.bottom().end());

  Sources sources;
  for (LayerParameter& layer : *net->mutable_layer()) {
    layer.clear_loss_weight();
    layer.clear_propagate_down();
    if (source_kind(layer) == SourceKind::kGraphs) join_all_graphs(layer, options);
    if (!becomes_input(layer, *net, options)) continue;
    const size_t before = deploy.inputs.size();
    for (int top = 0; top < layer.top_size(); ++top) {
      if (used.contains(layer.top(top)))
        deploy.inputs.push_back(survey_input(layer, top, deploy.inputs.empty(), options));
    }
    sources.emplace_back(&layer, deploy.inputs.size() - before);
  }
  if (deploy.inputs.empty() && options.has_own_preprocessing()) throw UserError("the net has no input to preprocess");
  set_batch_size(deploy.inputs, options.batch_size);
  write_input_layers(sources, deploy.inputs);
  if (has_spare_rows(deploy, options.most_samples)) {
    set_batch_size(deploy.inputs, options.most_samples);
    write_input_layers(sources, deploy.inputs);
  }
  return deploy;
}

std::string to_deploy_prototxt(const DeployNet& net) {
  caffe::NetParameter noted = *net.definition;
  std::string header;
  for (LayerParameter& layer : *noted.mutable_layer()) {
    for (const NetInput& input : net.inputs) {
      if (source_kind(layer) != SourceKind::kInput || layer.top(0) != input.name || !input.preprocessing) continue;
      note_preprocessing(input, *input.preprocessing, layer);
      header =
          "# The Input layer's other fields note the preprocessing, which `cortado predict` and `cortado export`\n"
          "# apply. Other programs do not, and need input that has been through it.\n";
    }
  }
  if (net.ties) keep_ties_to_trained_layers(net, noted);
  return header + to_prototxt(noted);
}

}  // namespace cortado
