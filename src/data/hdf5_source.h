#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/record_order.h"
#include "data/record_survey.h"
#include "data/source.h"

namespace cortado {

struct Hdf5SourceOptions {
  std::string list;                   // of HDF5 files
  std::vector<std::string> datasets;  // one feed of floats for each
  int batch_size = 1;
  OrderOptions order;  // the end of each file is the end of a part too
};

// Reads rows through the listed files in turn.
std::unique_ptr<Source> open_hdf5_source(const Hdf5SourceOptions& hdf5, const SourceOptions& options);
RecordSurvey survey_hdf5(const Hdf5SourceOptions& hdf5);

}  // namespace cortado
