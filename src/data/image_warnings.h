#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "formats/images/image.h"

namespace cortado {

// Looks at every image of a source, and warns once of each way in which images lose their values. Any thread may call
// it. `describe` gives a phrase such as "image 'cat.png'".
class ImageWarnings {
 public:
  void check_pixels(const ImageInfo& info, const std::function<std::string()>& describe) const;
  void check_classes(const ImageInfo& info, const std::function<std::string()>& describe) const;

 private:
  mutable std::atomic<bool> warned_of_16_bits_ = false, warned_of_lossy_classes_ = false;
};

}  // namespace cortado
