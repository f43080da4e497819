#pragma once

#include <string>

#include "base/limits.h"
#include "formats/weights/model_file.h"

// The HDF5 half of formats/weights/model_file.h.
namespace cortado {

// A model also lists the Splits that were put between a net's layers.
constexpr size_t kMaxStoredLayers = size_t{4} * limits::kMaxLayers;

Weights read_hdf5_model(const std::string& path);
void write_hdf5_model(const std::string& path, const Weights& weights);

}  // namespace cortado
