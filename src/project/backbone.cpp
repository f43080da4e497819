#include "project/backbone.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <set>
#include <utility>

#include "deploy/answers.h"
#include "deploy/model.h"
#include "job/weight_warnings.h"
#include "layers/sources.h"

namespace cortado {
namespace {

// By layer: whether `blob` is computed from it.
std::vector<bool> layers_behind(const Net& net, int blob) {
  std::vector<bool> is_needed(net.layers().size());
  is_needed[net.blobs()[blob].producer] = true;
  for (size_t layer = net.layers().size(); layer-- > 0;) {
    if (!is_needed[layer]) continue;
    for (const int bottom : net.layers()[layer].bottoms) is_needed[net.blobs()[bottom].producer] = true;
  }
  return is_needed;
}

const NetLayer& find_head(const DeployNet& deploy, const Net& net) {
  const std::vector<Answer> answers = find_answers(deploy, net);
  const int scores = net.find_blob(answers.at(main_answer(answers, net)).scores);
  const Shape& shape = net.blobs()[scores].shape;
  const std::vector<bool> is_needed = layers_behind(net, scores);
  for (size_t i = net.layers().size(); shape.rank() > 1 && shape.count(2, shape.rank()) == 1 && i-- > 0;) {
    const NetLayer& layer = net.layers()[i];
    if (!is_needed[i] || !layer.layer->traits().linear) continue;
    const Shape& top = net.blobs()[layer.tops[0]].shape;
    const bool is_convolution = layer.definition->has_convolution_param();
    if (layer.bottoms.size() == 1 && top.rank() == (is_convolution ? 4 : 2) && top[1] == shape[1]) return layer;
    break;
  }
  throw UserError("the model's output '{}' of {} is not a score for each class from a last layer of weights",
                  net.blobs()[scores].name, shape.to_string())
      .hint("init replaces the head of a classifier; write the net by hand for other models");
}

// They never run, since the weights are loaded.
void clear_fillers(caffe::LayerParameter& layer) {
  using google::protobuf::FieldDescriptor;
  std::vector<const FieldDescriptor*> blocks;
  caffe::LayerParameter::GetReflection()->ListFields(layer, &blocks);
  for (const FieldDescriptor* block : blocks) {
    if (block->is_repeated() || block->message_type() == nullptr) continue;
    google::protobuf::Message& options = *caffe::LayerParameter::GetReflection()->MutableMessage(&layer, block);
    for (int i = 0; i < block->message_type()->field_count(); ++i) {
      const FieldDescriptor* field = block->message_type()->field(i);
      if (field->message_type() != caffe::FillerParameter::descriptor()) continue;
      options.GetReflection()->ClearField(&options, field);
    }
  }
}

void check_sizes(const DeployNet& deploy, const Net& net, const PhotoInput& input) {
  const auto runs_at = [&](int64_t batch, Extent size) {
    return deploy.try_shapes(net, {{deploy.inputs[0].name, {batch, input.channels, size.height, size.width}}});
  };
  const Extent own = extent_of(deploy.inputs[0].shape);
  for (const int64_t batch : {2, 3}) {
    const std::unique_ptr<Net> other = runs_at(batch, own);
    if (other && other->blobs()[other->find_blob(deploy.outputs[0])].shape[0] == batch) continue;
    throw UserError("the model's layers fix its batch size").hint("export it with a free batch axis");
  }
  if (!runs_at(2, input.size)) {
    throw UserError("the model runs at {}x{}, but not at {}x{}", own.height, own.width, input.size.height,
                    input.size.width);
  }
}

// A layer that started from its fillers, or a trained one that the net lacks, would spoil the features unseen.
void check_names(const PretrainedModel& model, const Net& net, const Net& kept) {
  std::set<std::string> stored;
  std::vector<std::string> missing, unused;
  for (const StoredLayer& layer : model.weights.layers) {
    if (layer.blobs.empty()) continue;
    stored.insert(layer.name);
    if (model.net_is_generated && net.find_layer(layer.name) < 0) unused.push_back(layer.name);
  }
  for (const Parameter& param : kept.params()) {
    const std::string& name = kept.layers()[param.layer].name;
    if (param.index == 0 && !stored.contains(name)) missing.push_back(name);
  }
  if (missing.empty() && unused.empty()) return;
  throw UserError(Location{model.weights_file}, "these weights {} {}",
                  missing.empty() ? "are of another net, which has" : "lack",
                  list_names(missing.empty() ? unused : missing))
      .hint(model.net_is_generated ? "export the model to ONNX, and give that file" : "layers are matched by name");
}

void measure_weights(const Net& net, Backbone& backbone) {
  std::vector<float> sizes;
  for (size_t i = 0; i < net.layers().size(); ++i) {
    const LayerTraits traits = net.layers()[i].layer->traits();
    if (traits.channel_affine && traits.channel_affine->uses_batch(/*training=*/true)) backbone.has_batch_norm = true;
    if (!traits.linear) continue;
    const std::vector<float>& values = backbone.weights.layers[i].blobs[0].data;
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    sizes.push_back(static_cast<float>(std::sqrt(squares / static_cast<double>(values.size()))));
  }
  std::sort(sizes.begin(), sizes.end());
  if (!sizes.empty()) backbone.weight_size = sizes[sizes.size() / 2];
}

}  // namespace

Backbone cut_off_head(const PretrainedModel& model) {
  const std::unique_ptr<Net> net = model.net.make_net();
  const NetLayer& head = find_head(model.net, *net);
  check_sizes(model.net, *net, model.input);
  const Shape& scores = net->blobs()[head.tops[0]].shape;
  Backbone backbone{
      .image = model.net.inputs[0].name, .head = *head.definition, .head_is_convolution = scores.rank() == 4};

  const auto kept = std::make_shared<caffe::NetParameter>();
  backbone.net.set_name(net->name());
  const std::vector<bool> is_needed = layers_behind(*net, head.bottoms[0]);
  for (int i = 0; i < std::ssize(net->layers()); ++i) {
    if (!is_needed[i]) continue;
    caffe::LayerParameter& layer = *kept->add_layer() = model.net.definition->layer(i);
    layer.clear_phase();
    clear_fillers(layer);
    if (source_kind(layer) != SourceKind::kInput) *backbone.net.add_layer() = layer;
  }
  const DeployNet features{.definition = kept, .ties = model.net.ties};
  const std::unique_ptr<Net> kept_net = features.make_net();
  if (kept_net->params().empty()) throw UserError("the model has no weights but those of its head");
  check_names(model, *net, *kept_net);
  backbone.weights = load_model(features, model.weights, model.weights_file).weights;
  backbone.weights.class_names.clear();
  measure_weights(*kept_net, backbone);
  std::erase_if(backbone.weights.layers, [](const StoredLayer& layer) { return layer.blobs.empty(); });
  return backbone;
}

}  // namespace cortado
