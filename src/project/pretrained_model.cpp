#include "project/pretrained_model.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <utility>

#include "base/input_file.h"
#include "base/limits.h"
#include "base/lower_case.h"
#include "formats/image_sets/image_folder.h"
#include "formats/prototxt/prototxt.h"
#include "importer/import.h"
#include "project/config_file.h"
#include "zoo/zoo.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

std::string folder_of(const std::string& file) {
  const fs::path folder = fs::path(file).parent_path();
  return folder.empty() ? "." : folder.string();
}

std::vector<std::string> files_ending_in(const std::string& folder, std::string_view ending) {
  std::vector<std::string> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.ends_with(ending) && !name.starts_with('.')) files.push_back(entry->path());
  }
  return files;
}

const Shape& image_shape(const DeployNet& net) {
  if (net.inputs.size() != 1) throw UserError("the model has {} inputs, and not one image", net.inputs.size());
  const Shape& shape = net.inputs[0].shape;
  if (shape.rank() != 4 || (shape[1] != 1 && shape[1] != 3)) {
    throw UserError("the model takes {}, and not images of N x 3 x H x W or N x 1 x H x W", shape.to_string());
  }
  return shape;
}

caffe::NetParameter timm_net(const Json& config) {
  const Json arguments = config.value("model_args", Json::object());
  for (const auto& argument : arguments.items()) {
    if (argument.key() != "num_classes") throw UserError("model_args changes '{}' in the architecture", argument.key());
  }
  const std::string architecture = config.at("architecture"), pooling = config.value("global_pool", "");
  if (!pooling.empty() &&
      pooling != (architecture.starts_with("vit") || architecture.starts_with("deit") ? "token" : "avg")) {
    throw UserError("global_pool is '{}', which is not the architecture's own", pooling);
  }
  return zoo::make_net(
      {.architecture = architecture, .image_size = config.at("pretrained_cfg").at("input_size").at(1)});
}

caffe::NetParameter transformers_net(const Json& config) {
  const std::string type = config.value("model_type", ""), activation = config.value("hidden_act", "gelu");
  if (type != "vit") throw UserError("the model_type is '{}', and of transformers' models only 'vit' is known", type);
  if (activation != "gelu") throw UserError("hidden_act is '{}', and only 'gelu' is supported", activation);
  return zoo::make_vit({.image_size = config.value("image_size", 224),
                        .patch = config.value("patch_size", 16),
                        .width = config.value("hidden_size", 768),
                        .depth = config.value("num_hidden_layers", 12),
                        .heads = config.value("num_attention_heads", 12),
                        .mlp_width = config.value("intermediate_size", 3072),
                        .eps = config.value("layer_norm_eps", 1e-12F),
                        .qkv_bias = config.value("qkv_bias", true)},
                       {.architecture = "vit", .naming = zoo::Naming::kTransformers});
}

// For a model that is known only by its input.
void find_input_beside(const std::string& folder, PretrainedModel& model) {
  const Shape& shape = image_shape(model.net);
  const std::optional<PhotoInput> stated = read_input_config(folder, extent_of(shape));
  model.input = stated.value_or(imagenet_input(extent_of(shape)));
  model.input.set_size(extent_of(shape));
  model.input_is_assumed = !stated;
  if (stated || shape[1] == 3) return;
  model.input = {
      .channels = 1, .size = extent_of(shape), .resize = extent_of(shape), .rgb = false, .std_values = {255}};
}

PretrainedModel read_hub_model(const std::string& folder, const std::string& weights) {
  bool is_timm = false;
  const caffe::NetParameter net = with_config(folder + "/config.json", [&](const Json& config) {
    is_timm = config.contains("architecture");
    try {
      return is_timm ? timm_net(config) : transformers_net(config);
    } catch (const UserError& error) {
      throw error.hint("export the model to ONNX, and give that file");
    }
  });
  PretrainedModel model{.net = derive_deploy_net(net, {}),
                        .weights = read_weights(weights),
                        .weights_file = weights_file_at(weights),
                        .net_is_generated = true};
  // A model that was saved without a head has its names one level up.
  if (!is_timm &&
      std::ranges::none_of(model.weights.layers, [](const auto& layer) { return layer.name.starts_with("vit."); })) {
    for (StoredLayer& layer : model.weights.layers) layer.name.insert(0, "vit.");
  }
  std::erase_if(model.weights.layers, [](const StoredLayer& layer) { return layer.name.starts_with("vit.pooler."); });
  find_input_beside(folder, model);
  return model;
}

// A model that `export` wrote has its mean and scale in the graph. `decoding` is from NetInput::describe_decoding.
PhotoInput input_of_exported_model(const Shape& shape, const std::string& channel_order, const std::string& decoding) {
  const auto says = [&](const char* word) { return decoding.find(word) != std::string::npos; };
  PhotoInput input{.channels = static_cast<int>(shape[1]),
                   .size = extent_of(shape),
                   .interpolation = says("bicubic")    ? Interpolation::kBicubic
                                    : says("bilinear") ? Interpolation::kBilinear
                                                       : Interpolation::kOpenCv,
                   .rgb = channel_order == "RGB"};
  if (std::sscanf(decoding.c_str(), "resize its shorter side to %5d", &input.shorter_side) != 1)
    input.resize = input.size;
  return input;
}

PretrainedModel read_onnx_model(const std::string& path, const DeployOptions& options) {
  importer::ImportedModel imported = importer::import_onnx(path, {.shapes = options.shapes});
  for (const std::string& warning : imported.warnings) LOG(WARNING) << warning;
  PretrainedModel model{
      .net = derive_deploy_net(imported.net, {}), .weights = std::move(imported.weights), .weights_file = path};
  find_input_beside(folder_of(path), model);
  const std::string& name = model.net.inputs[0].name;
  if (imported.metadata[name + ".range"] == "0 to 255") {
    model.input = input_of_exported_model(model.net.inputs[0].shape, imported.metadata[name + ".channel_order"],
                                          imported.metadata[name + ".decoding"]);
    model.input_is_assumed = false;
  }
  return model;
}

// A mean image fits images of one size only, so each channel's mean stands in for it.
std::vector<float> channel_means(const StoredBlob& mean) {
  std::vector<float> means;
  if (mean.data.empty()) return means;
  const int64_t plane = mean.shape.count(2, 4);
  for (auto begin = mean.data.begin(); begin != mean.data.end(); begin += plane) {
    means.push_back(static_cast<float>(std::accumulate(begin, begin + plane, 0.0) / static_cast<double>(plane)));
  }
  return means;
}

PhotoInput input_of_caffe_model(const Preprocessing& steps, const Shape& shape) {
  PhotoInput input{.channels = static_cast<int>(shape[1]),
                   .size = extent_of(shape),
                   .shorter_side = steps.decoding.shorter_side,
                   .interpolation = steps.decoding.interpolation,
                   .rgb = steps.decoding.rgb,
                   .mean = channel_means(steps.mean),
                   .std_values = steps.std_values,
                   .scale = steps.scale};
  if (input.shorter_side == 0 && steps.crops && !steps.resizes)
    input.shorter_side = imagenet_input(input.size).shorter_side;
  if (input.shorter_side == 0) input.resize = steps.full;
  input.set_size(input.size);
  return input;
}

// The data that a model was trained on is seldom at hand. Unless a mean image tells its size, the crop has to.
void state_size_of_crop(const caffe::NetParameter& net, DeployOptions& options) {
  if (!options.shapes.empty() || !options.mean_file.empty()) return;
  for (const caffe::LayerParameter& layer : net.layer()) {
    const std::string& source =
        layer.has_data_param() ? layer.data_param().source() : layer.image_data_param().source();
    const int64_t crop = layer.transform_param().crop_size();
    const bool reads_mean_image = layer.transform_param().has_mean_file() && options.mean_values.empty();
    if (source.empty() || path_exists(source) || reads_mean_image || layer.top().empty()) continue;
    if (crop == 0 || crop > limits::kMaxImageSide) continue;
    const bool is_gray = layer.transform_param().force_gray() || !layer.image_data_param().is_color();
    options.shapes[layer.top(0)] = {1, is_gray ? 1 : 3, crop, crop};
  }
}

PretrainedModel read_caffe_model(const std::string& prototxt, const std::string& weights, DeployOptions options) {
  const caffe::NetParameter written = read_net(prototxt);
  state_size_of_crop(written, options);
  PretrainedModel model{
      .net = derive_deploy_net(written, options), .weights = read_weights(weights), .weights_file = weights};
  const Shape& shape = image_shape(model.net);
  if (const std::optional<Preprocessing>& steps = model.net.inputs[0].preprocessing) {
    model.input = input_of_caffe_model(*steps, shape);
    const bool is_stated = std::ranges::any_of(written.layer(), &caffe::LayerParameter::has_transform_param);
    model.input_is_assumed = !is_stated && model.input.mean.empty() && !options.scale;
    if (!model.input_is_assumed) return model;
  }
  find_input_beside(folder_of(prototxt), model);
  // Caffe's own models of ImageNet, unless the layers come from elsewhere.
  const bool is_caffes =
      !read_text_file(prototxt).starts_with(importer::kFirstWordsOfNet) && !weights.ends_with(".safetensors");
  if (model.input_is_assumed && is_caffes && shape[1] == 3) {
    model.input.rgb = false;
    model.input.mean = {104, 117, 123};
    model.input.std_values.clear();
  }
  return model;
}

std::string find_weights(const std::string& prototxt) {
  if (std::string twin = fs::path(prototxt).replace_extension(".caffemodel"); path_exists(twin)) return twin;
  if (std::string best = fs::path(prototxt).replace_filename("best.caffemodel"); path_exists(best)) return best;
  const std::vector<std::string> files = files_ending_in(folder_of(prototxt), ".caffemodel");
  if (files.size() == 1) return files[0];
  throw UserError(Location{prototxt}, "there are {} caffemodels beside it", files.size())
      .hint("give its weights with --weights");
}

// A training file goes before a deploy file, since it tells of the preprocessing.
std::string find_prototxt(const std::string& folder, const std::string& weights) {
  if (std::string twin = fs::path(weights).replace_extension(".prototxt"); !weights.empty() && path_exists(twin))
    return twin;
  for (const char* name : {"/net.prototxt", "/train_val.prototxt", "/train_test.prototxt", "/deploy.prototxt"}) {
    if (path_exists(folder + name)) return folder + name;
  }
  std::vector<std::string> files = files_ending_in(folder, ".prototxt");
  std::erase_if(files,
                [](const fs::path& file) { return file.filename().string().find("solver") != std::string::npos; });
  if (files.size() == 1) return files[0];
  throw UserError(Location{weights.empty() ? folder : weights},
                  "no config.json, and no one prototxt, describes this model")
      .hint(
          "give an ONNX file, a folder with config.json and model.safetensors, or --from=NET.prototxt --weights=FILE");
}

void override_input(const DeployOptions& options, PretrainedModel& model) {
  PhotoInput& input = model.input;
  if (!options.mean_file.empty()) throw UserError("--mean_file is for a Caffe model; give --mean_value");
  if (!options.mean_values.empty()) input.mean = options.mean_values;
  if (options.scale) {
    input.scale = *options.scale;
    input.std_values.clear();
  }
  if (options.resize.height > 0) {
    if (input.size.height != input.size.width) throw UserError("--resize needs a model with a square input");
    input.resize = options.resize;
    input.shorter_side = 0;
  }
}

}  // namespace

PretrainedModel read_pretrained_model(const std::string& path, const std::string& weights,
                                      const DeployOptions& options) {
  const bool is_whole_folder = is_folder(path);
  const std::string folder = is_whole_folder ? path : folder_of(path), name = lower_case(path);
  if (!is_whole_folder) read_file_start(path, 1);
  const bool is_onnx = !is_whole_folder && name.ends_with(".onnx");
  const bool names_weights =
      !is_whole_folder && (name.ends_with(".caffemodel") || name.ends_with(".h5") || name.ends_with(".safetensors"));
  if (!weights.empty() && (is_onnx || names_weights))
    throw UserError("--weights cannot go with '{}', which holds weights", path);

  const bool is_from_hub = (is_whole_folder || name.ends_with(".safetensors") || name.ends_with("config.json")) &&
                           path_exists(folder + "/config.json");
  PretrainedModel model;
  try {
    if (is_onnx) {
      model = read_onnx_model(path, options);
    } else if (is_from_hub) {
      if (!options.shapes.empty()) throw UserError("--shape is not for this model; --size chooses another size");
      model = read_hub_model(folder, names_weights ? path : weights.empty() ? folder : weights);
    } else {
      const std::string prototxt =
          is_whole_folder || names_weights ? find_prototxt(folder, names_weights ? path : "") : path;
      return read_caffe_model(prototxt,
                              names_weights     ? path
                              : weights.empty() ? find_weights(prototxt)
                                                : weights,
                              options);
    }
  } catch (const UserError& error) {
    throw error.at({path});
  }
  override_input(options, model);
  return model;
}

}  // namespace cortado
