#include "data/image_warnings.h"

#include <glog/logging.h>

namespace cortado {

void ImageWarnings::check_pixels(const ImageInfo& info, const std::function<std::string()>& describe) const {
  if (info.stored_bits != 16 || warned_of_16_bits_.exchange(true)) return;
  LOG(WARNING) << "Only the high 8 of 16 bits are read from " << describe()
               << " and others like it, so data that uses 12 bits keeps 16 levels. Stretch such images to their full "
                  "range, or store the values in an HDF5 file.";
}

void ImageWarnings::check_classes(const ImageInfo& info, const std::function<std::string()>& describe) const {
  if (!info.is_lossy || warned_of_lossy_classes_.exchange(true)) return;
  LOG(WARNING) << "The class labels in " << describe()
               << " have a lossy compression such as JPEG's, which changes classes at their edges. Save label images "
                  "as PNGs.";
}

}  // namespace cortado
