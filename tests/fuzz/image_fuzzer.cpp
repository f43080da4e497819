// Any bytes are either refused with a UserError, or decoded to the size that their header gave.
#include "cortado/error.h"
#include "formats/images/image.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using cortado::Colors;
  for (const Colors colors : {Colors::kAsStored, Colors::kGray, Colors::kBgr}) {
    try {
      const auto decoder = cortado::open_image({reinterpret_cast<const char*>(data), size}, colors);
      const cortado::Extent extent = decoder->info().extent;
      if (int64_t{extent.height} * extent.width > 1 << 18) return 0;  // sound, but slow
      const cortado::Window wanted{extent.height / 2, extent.width / 3, (extent.height + 1) / 2,
                                   (extent.width + 1) / 2};
      cortado::Image image;
      const cortado::Window found = decoder->decode_part(image, wanted, {});
      CORTADO_ASSERT(image.channels == decoder->info().channels && found.extent() == wanted.extent());
      CORTADO_ASSERT(found.top + found.height <= image.height && found.left + found.width <= image.width);
      cortado::LabelImage labels;
      cortado::open_image({reinterpret_cast<const char*>(data), size}, colors)->decode_labels(labels);
      CORTADO_ASSERT(labels.channels == 1 && labels.extent() == extent);
    } catch (const cortado::UserError&) {
      continue;
    }
  }
  return 0;
}
