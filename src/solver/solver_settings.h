#pragma once

#include <string>
#include <vector>

#include "formats/caffe_fwd.h"

namespace cortado {

// Refuses values that make no sense, with their place in the file. The nets are not looked at.
void check_solver_settings(const caffe::SolverParameter& solver);

// Reads a solver file, and gives it the snapshot_prefix that follows from its path where it has none, or a folder.
// Each of the `overrides` is a FIELD=VALUE of --set.
caffe::SolverParameter load_solver(const std::string& path, const std::vector<std::string>& overrides = {});

// Leaves what decides a single step: no test and no length in epochs.
void keep_only_the_step(caffe::SolverParameter& solver);

}  // namespace cortado
