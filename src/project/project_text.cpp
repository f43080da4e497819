#include "project/project_text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "formats/prototxt/compact.h"

namespace cortado {
namespace {

// As a prototxt string.
std::string literal(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\{:03o}", static_cast<int>(c)) : std::string(1, c);
  }
  return result + '"';
}

int batch_size_for(const PhotoSplit& photos, const ProjectOptions& options) {
  return options.batch_size > 0 ? options.batch_size : static_cast<int>(std::min<size_t>(photos.training.size(), 32));
}

// The names of what is added around the backbone, none of which it has itself.
class FreshNames {
 public:
  explicit FreshNames(const Backbone& backbone) : taken_{backbone.image} {
    for (const caffe::LayerParameter& layer : backbone.net.layer()) {
      taken_.insert(layer.name());
      taken_.insert(layer.top().begin(), layer.top().end());
    }
  }
  std::string operator()(std::string name) const {
    while (taken_.contains(name)) name.insert(0, "new_");
    return name;
  }

 private:
  std::set<std::string> taken_;
};

class NetWriter {
 public:
  NetWriter(const PhotoSplit& photos, const PhotoInput& input, const Backbone& backbone, const ProjectOptions& options)
      : photos_(photos), input_(input), backbone_(backbone), options_(options), fresh_(backbone) {}

  std::string text() const {
    caffe::NetParameter layers = backbone_.net;
    layers.clear_name();
    return fmt::format(R"(name: {}

# The photos to train on, changed at random each time.
{}
# The photos to validate with. `predict` and `export` take their preprocessing from this layer.
{}
# The pretrained layers.
{}
# The new head, which learns from nothing and so at a higher rate.
{}{})",
                       literal(backbone_.net.name()), data_layer(true), data_layer(false), to_compact_prototxt(layers),
                       head(), loss());
  }

 private:
  std::string data_layer(bool training) const {
    // A crop or a mirror would change what a value, such as a position, should be. Small gray images are often signs.
    const bool augments = training && photos_.task != PhotoTask::kRegress && input_.channels == 3;
    const bool is_square = input_.size.height == input_.size.width, takes_random_crops = augments && is_square;
    std::string source =
        fmt::format("    source: {}\n    root_folder: {}\n",
                    literal(options_.folder + (training ? kTrainingList : kValidationList)), literal(photos_.root));
    source += fmt::format("    class_names: {}\n    batch_size: {}{}\n", literal(options_.folder + kClassList),
                          batch_size_for(photos_, options_), training ? " shuffle: true" : "");
    if (input_.channels == 1) source += "    is_color: false\n";

    std::string transform;
    if (takes_random_crops) {
      transform = fmt::format("    crop_size: {} random_resized_crop {{ min_area: 0.35 }} scaled_jpeg_decode: true\n",
                              input_.size.height);
    } else if (input_.shorter_side > 0) {
      transform = fmt::format("    shorter_side: {} crop_size: {}\n", input_.shorter_side, input_.size.height);
    } else {
      source += fmt::format("    new_height: {} new_width: {}\n", input_.resize.height, input_.resize.width);
      if (input_.resize != input_.size) transform = fmt::format("    crop_size: {}\n", input_.size.height);
    }
    if (augments) {
      transform +=
          "    mirror: true  # remove it if left and right matter\n"
          "    # Stronger: vertical_flip: true  max_rotation: 15  rand_augment {}  random_erasing {}\n";
    }
    return fmt::format(R"(layer {{
  name: "{}" type: "ImageData" top: {} top: "{}" include {{ phase: {} }}
  image_data_param {{
{}  }}
  transform_param {{
{}{}  }}
}}
)",
                       fresh_("photos"), literal(backbone_.image), fresh_("label"), training ? "TRAIN" : "TEST", source,
                       transform, normalization());
  }

  std::string normalization() const {
    std::vector<std::string> fields;
    if (input_.interpolation != Interpolation::kOpenCv) {
      fields.emplace_back(input_.interpolation == Interpolation::kBicubic ? "interpolation: BICUBIC"
                                                                          : "interpolation: BILINEAR");
    }
    if (input_.rgb) fields.emplace_back("channel_order: RGB");
    std::string text = fields.empty() ? "" : fmt::format("    {}\n", fmt::join(fields, " "));
    fields.clear();
    if (!input_.mean.empty()) fields.push_back(fmt::format("mean_value: [{}]", fmt::join(input_.mean, ", ")));
    if (!input_.std_values.empty())
      fields.push_back(fmt::format("std_value: [{}]", fmt::join(input_.std_values, ", ")));
    if (input_.scale != 1) fields.push_back(fmt::format("scale: {}", input_.scale));
    return fields.empty() ? text : fmt::format("{}    {}\n", text, fmt::join(fields, " "));
  }

  // Its weights start near 0, so that its first gradients do not disturb the pretrained layers with noise.
  std::string head() const {
    const std::string name = fresh_("head"), result = fresh_(photos_.task == PhotoTask::kRegress ? "values" : "scores");
    std::string features = literal(backbone_.head.bottom(0)), text;
    if (backbone_.head_is_convolution) {
      text = fmt::format(
          R"(layer {{ name: "{0}" type: "Pooling" bottom: {1} top: "{0}" pooling_param {{ pool: AVE global_pooling: true }} }})"
          "\n",
          fresh_("features"), features);
      features = literal(fresh_("features"));
    }
    text += fmt::format(R"(layer {{
  name: "{}" type: "InnerProduct" bottom: {} top: "{}"
  param {{ lr_mult: 10 }} param {{ lr_mult: 10 }}
  inner_product_param {{ num_output: {} weight_filler {{ type: "gaussian" std: 0.001 }} }}
}}
)",
                        name, features, result, photos_.names.size());
    if (photos_.task != PhotoTask::kRegress) return text;
    return text + fmt::format(R"(# Multiplies by the labels' standard deviation and adds their mean, which {2} holds.
layer {{
  name: "{0}" type: "Scale" bottom: "{1}" top: "{1}"
  param {{ lr_mult: 0 }} param {{ lr_mult: 0 }} scale_param {{ bias_term: true }}
}}
)",
                              fresh_("units"), result, kFirstWeights);
  }

  std::string loss() const {
    const std::string start = fmt::format(R"(layer {{ name: "{}" )", fresh_("loss"));
    const std::string bottoms =
        fmt::format(R"(bottom: "{}" bottom: "{}")", fresh_(photos_.task == PhotoTask::kRegress ? "values" : "scores"),
                    fresh_("label"));
    const std::string wires = fmt::format(R"({} top: "{}")", bottoms, fresh_("loss"));
    if (photos_.task == PhotoTask::kRegress) return start + R"(type: "EuclideanLoss" )" + wires + " }\n";
    if (photos_.task == PhotoTask::kTag) return start + R"(type: "SigmoidCrossEntropyLoss" )" + wires + " }\n";
    return fmt::format(R"({0}type: "SoftmaxWithLoss" {1} loss_param {{ label_smoothing: 0.1 }} }}
layer {{ name: "{2}" type: "Accuracy" {3} top: "{2}" include {{ phase: TEST }} }}
)",
                       start, wires, fresh_("accuracy"), bottoms);
  }

  const PhotoSplit& photos_;
  const PhotoInput& input_;
  const Backbone& backbone_;
  const ProjectOptions& options_;
  FreshNames fresh_;
};

// Adam moves each weight by about the rate, and the weights of published models differ in size by a factor of ten and
// more. Behind a BatchNorm only their direction counts, which bears larger steps.
double rate_for(const Backbone& backbone) {
  return std::clamp(backbone.weight_size * (backbone.has_batch_norm ? 0.005 : 0.00125), 3e-5, 1e-3);
}

}  // namespace

std::string net_text(const PhotoSplit& photos, const PhotoInput& input, const Backbone& backbone,
                     const ProjectOptions& options) {
  return NetWriter(photos, input, backbone, options).text();
}

std::string name_of_units_layer(const Backbone& backbone) { return FreshNames(backbone)("units"); }

std::string solver_text(const PhotoSplit& photos, const Backbone& backbone, const ProjectOptions& options) {
  // Few photos get more epochs, so that there are about 200 steps.
  const double steps = std::ceil(static_cast<double>(photos.training.size()) / batch_size_for(photos, options));
  const int epochs =
      options.epochs > 0 ? options.epochs : std::clamp(static_cast<int>(std::lround(200 / steps)), 10, 30);
  const auto path = [&](const std::string& name) { return literal(options.folder + name); };
  return fmt::format(R"(net: {}
weights: {}
{}
random_seed: {}

epochs: {}
test_interval_epochs: 1  # each test goes once through the validation photos
test_initialization: false
best_model: {}  # the weights of the best test
display: 10

type: "AdamW" momentum: 0.9 weight_decay: 0.05 decay_biases_and_norms: false
base_lr: {:.1g}  # chosen by the size of the pretrained weights
lr_policy: "cosine" warmup_epochs: {:g}
first_layer_lr_mult: 0.1  # the early layers, whose features suit any photo, change least

# For --resume.
snapshot_prefix: {}
snapshot: 1000 snapshot_keep: 1

# Worth a try:
# freeze_before: "{}"  # trains the head alone, which is quicker
# ema_decay: 0.99  # tests and saves an average of the weights
# mixup_alpha: 0.2 cutmix_alpha: 1  # for long runs
# early_stop_patience: 5  # stops after that many tests without a new best
)",
                     path(kProjectNet), path(kFirstWeights),
                     options.has_gpu ? "solver_mode: GPU  # --precision=bf16 is faster on recent cards"
                                     : "solver_mode: CPU  # no GPU was found; --gpu=0 chooses one",
                     options.seed, epochs, path(kProjectBestModel), rate_for(backbone), epochs / 10.0,
                     path(std::string(kSnapshots) + "/run"), FreshNames(backbone)("head"));
}

}  // namespace cortado
