#pragma once

#include <string>

#include "project/project_text.h"

// The files with which a pretrained model is fine-tuned on a user's photos.
namespace cortado {

// Refuses a folder that has any of the files which write_project or the training run would write.
void check_project_folder(const std::string& folder);

// Writes all the files or none, into a folder that exists.
void write_project(const PhotoSplit& photos, const PhotoInput& input, Backbone backbone, const ProjectOptions& options);

// "resize the shorter side to 256, crop the centre 224x224; RGB; subtract ..."
std::string describe(const PhotoInput& input);

}  // namespace cortado
