#pragma once

#include <cstdint>
#include <vector>

#include "formats/images/image.h"

namespace cortado {

// What must be known of a source's records to keep it in step with another source.
struct RecordSurvey {
  int64_t count = 0;
  std::vector<int64_t> file_ends;  // of HDF5 files: the number of rows up to the end of each
  std::vector<Extent> extents;     // of each feed in the first record, before any crop; 0 x 0 for a plain label
};

}  // namespace cortado
