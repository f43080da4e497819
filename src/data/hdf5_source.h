#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/source.h"

namespace cortado {

struct Hdf5SourceOptions {
  std::string list;                   // of HDF5 files
  std::vector<std::string> datasets;  // one feed of floats for each
  int batch_size = 1;
  bool shuffle = false;  // the files, and the rows within each, anew in every epoch
};

// Reads rows through the listed files in turn.
std::unique_ptr<Source> open_hdf5_source(const Hdf5SourceOptions& hdf5, const SourceOptions& options);

}  // namespace cortado
