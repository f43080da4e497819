#pragma once

#include <cstdint>
#include <string>

#include "project/backbone.h"
#include "project/photo_split.h"

// The net and the solver for fine-tuning, as commented prototxt.
namespace cortado {

struct ProjectOptions {
  std::string folder;              // absolute, with a slash at its end
  int batch_size = 0, epochs = 0;  // 0 to choose them
  uint64_t seed = 0;
  bool has_gpu = false;
};

constexpr const char* kProjectNet = "net.prototxt";
constexpr const char* kProjectSolver = "solver.prototxt";
constexpr const char* kProjectBestModel = "best.caffemodel";
constexpr const char* kTrainingList = "train.csv";
constexpr const char* kValidationList = "val.csv";
constexpr const char* kClassList = "classes.txt";
constexpr const char* kFirstWeights = "pretrained.caffemodel";
constexpr const char* kSnapshots = "snapshots";

std::string net_text(const PhotoSplit& photos, const PhotoInput& input, const Backbone& backbone,
                     const ProjectOptions& options);
std::string solver_text(const PhotoSplit& photos, const Backbone& backbone, const ProjectOptions& options);

// Of the Scale after the head of a regression, whose blobs the first weights must hold.
std::string name_of_units_layer(const Backbone& backbone);

}  // namespace cortado
