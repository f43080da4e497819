#include "project/project_files.h"

#include <fmt/ranges.h>

#include <cmath>
#include <filesystem>
#include <utility>

#include "base/atomic_file.h"
#include "formats/prototxt/prototxt.h"

namespace cortado {
namespace {

namespace fs = std::filesystem;

// The blobs of the Scale after the head of a regression, with which the head learns values of about 1.
StoredLayer units_of(const PhotoSplit& photos, std::string name) {
  const int64_t count = std::ssize(photos.names);
  StoredLayer layer{.name = std::move(name), .blobs = {{.shape = {count}}, {.shape = {count}}}};
  const auto mean_of = [&](const auto& term) {
    double sum = 0;
    for (const LabelledPhoto& photo : photos.training) sum += term(photo);
    return sum / static_cast<double>(photos.training.size());
  };
  for (int64_t i = 0; i < count; ++i) {
    const double mean = mean_of([&](const LabelledPhoto& photo) { return photo.labels[i]; });
    const double variance = mean_of([&](const LabelledPhoto& photo) { return std::pow(photo.labels[i] - mean, 2); });
    layer.blobs[0].data.push_back(static_cast<float>(std::sqrt(variance)));
    layer.blobs[1].data.push_back(static_cast<float>(mean));
  }
  return layer;
}

}  // namespace

void check_project_folder(const std::string& folder) {
  if (folder.find(',') != std::string::npos) {
    throw UserError(Location{folder}, "a solver cannot name weights in a folder with a comma in its path")
        .hint("choose another --output");
  }
  for (const char* name : {kProjectNet, kProjectSolver, kTrainingList, kValidationList, kClassList, kFirstWeights,
                           kProjectBestModel, kSnapshots}) {
    std::error_code missing;
    if (!fs::exists(fs::symlink_status(folder + name, missing))) continue;
    throw UserError(Location{folder + name}, "this exists already, and init replaces nothing")
        .hint("choose another --output, or remove it");
  }
}

void write_project(const PhotoSplit& photos, const PhotoInput& input, Backbone backbone,
                   const ProjectOptions& options) {
  if (photos.task == PhotoTask::kRegress)
    backbone.weights.layers.push_back(units_of(photos, name_of_units_layer(backbone)));
  const std::pair<const char*, std::string> texts[] = {{kTrainingList, to_csv(photos, photos.training)},
                                                       {kValidationList, to_csv(photos, photos.validation)},
                                                       {kClassList, fmt::format("{}\n", fmt::join(photos.names, "\n"))},
                                                       {kProjectNet, net_text(photos, input, backbone, options)},
                                                       {kProjectSolver, solver_text(photos, backbone, options)}};
  check_project_folder(options.folder);
  try {
    write_weights(options.folder + kFirstWeights, backbone.weights);
    for (const auto& [name, text] : texts) write_file_atomically(options.folder + name, text);
    // What the flags and the model's files gave is checked as training will check it.
    const caffe::NetParameter net = read_net(options.folder + kProjectNet);
    for (const bool training : {true, false}) const Net checked(net, {.training = training, .log = false});
  } catch (const UserError&) {
    std::error_code ignored;
    fs::remove(options.folder + kFirstWeights, ignored);
    for (const auto& text : texts) fs::remove(options.folder + text.first, ignored);
    throw;
  }
}

std::string describe(const PhotoInput& input) {
  std::string text = input.shorter_side > 0 ? fmt::format("resize the shorter side to {}", input.shorter_side)
                                            : fmt::format("resize to {}x{}", input.resize.height, input.resize.width);
  if (input.resize != input.size) text += fmt::format("; crop the centre {}x{}", input.size.height, input.size.width);
  text += input.channels == 1 ? "; gray" : input.rgb ? "; RGB" : "; BGR";
  if (!input.mean.empty()) text += fmt::format("; subtract {}", fmt::join(input.mean, ", "));
  if (!input.std_values.empty()) text += fmt::format("; divide by {}", fmt::join(input.std_values, ", "));
  return input.scale == 1 ? text : fmt::format("{}; multiply by {}", text, input.scale);
}

}  // namespace cortado
