#include "deploy/stored_images.h"

#include "cortado/error.h"
#include "formats/databases/annotated_datum.h"
#include "formats/databases/database.h"
#include "formats/databases/datum.h"
#include "formats/images/image.h"

namespace cortado {
namespace {

constexpr int64_t kRecordsRead = 1000;
// A quarter turn shows in the header, but a half turn or a flip shows only in the pixels.
constexpr int64_t kRecordsDecoded = 32;

bool has_orientation(std::string_view file, const ImageInfo& stored, bool compare_pixels) {
  if (stored.channels != 1 && stored.channels != 3) return false;
  const Colors colors = stored.channels == 1 ? Colors::kGray : Colors::kBgr;
  if (open_image(file, colors)->info().extent != stored.extent) return true;
  const bool has_exif = file.find("Exif") != std::string_view::npos || file.find("eXIf") != std::string_view::npos;
  return compare_pixels && has_exif &&
         decode_image(file, colors).pixels != decode_image(file, Colors::kAsStored).pixels;
}

}  // namespace

StoredImages examine_stored_images(const std::string& path, bool forces_colors, bool is_annotated) {
  const std::unique_ptr<Database> database = open_database(path);
  StoredImages found;
  Extent first;
  std::string buffer;
  for (int64_t index = 0; index < kRecordsRead && database->has(index); ++index) {
    try {
      const std::string_view record = database->value(index, buffer);
      const DatumView datum = is_annotated ? parse_annotated_datum(record).datum : parse_datum(record);
      Extent extent{datum.height, datum.width};
      if (datum.encoded) {
        const ImageInfo info = open_image(datum.data, forces_colors ? Colors::kBgr : Colors::kAsStored)->info();
        extent = info.extent;
        if (!forces_colors && !found.ignores_orientation) {
          found.ignores_orientation = has_orientation(datum.data, info, index < kRecordsDecoded);
        }
      }
      if (first.height == 0) first = extent;
      found.has_one_size = found.has_one_size && extent == first;
    } catch (const UserError&) {
      continue;  // a damaged record tells nothing of the others, and inference does not need it
    }
  }
  return found;
}

}  // namespace cortado
