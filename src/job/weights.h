#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/weights/model_file.h"
#include "job/job.h"

namespace cortado {

using ParameterKeys = std::set<std::string>;

// Refuses a file that cannot be read, so that this is known before a job takes its time to start.
void check_weight_files(const std::vector<std::string>& files);

// Those of the last file that has any.
std::vector<std::string> read_class_names(const std::vector<std::string>& files);

// Gives every parameter of a started job its first values: from the last of `files` that has its layer's name, or else
// from its filler. Refuses a file that matches no layer, and warns of likely mistakes. Returns read_class_names().
std::vector<std::string> initialize_weights(Job& job, const std::vector<std::string>& files);
// The same from one file that is already read.
void initialize_weights(Job& job, const Weights& weights, const std::string& file);

// Overwrites the weights of the layers that the file has, and leaves the others. After an error, all are as before.
void replace_weights(Job& job, const std::string& file);

// Copies the blobs of the layers whose names the net has, and returns the parameters that it wrote. Throws a UserError
// that names `file` if such a layer does not fit.
ParameterKeys copy_weights(const Weights& weights, const std::string& file, const Net& net, Engine& engine);

// Runs the fillers of the net's own parameters, but for `except`. Returns those that came out all zero.
std::vector<int> fill_weights(const Net& net, Engine& engine, const ParameterKeys& except = {});

// Sets the moving averages of the parameters that have one to their present values.
void start_averages(const Net& net, Engine& engine);

// The net's weights as a caffemodel holds them. They point into the net.
Weights collect_weights(const Net& net, Engine& engine);

}  // namespace cortado
