#include "formats/images/orientation.h"

#include "formats/images/codecs.h"

namespace cortado {

int exif_orientation(std::string_view exif) {
  constexpr std::string_view kSignature("Exif\0\0", 6);
  constexpr size_t kOrientationTag = 0x112, kEntryBytes = 12;
  if (exif.starts_with(kSignature)) exif.remove_prefix(kSignature.size());
  if (!exif.starts_with("MM") && !exif.starts_with("II")) return kUpright;
  const auto number = [&](size_t at, size_t bytes) { return number_at(exif, at, bytes, exif.starts_with("MM")); };
  const size_t directory = number(4, 4);
  for (size_t i = 0, count = number(directory, 2); i < count; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    const size_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return kUpright;
}

}  // namespace cortado
