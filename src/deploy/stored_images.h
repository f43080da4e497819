#pragma once

#include <string>

namespace cortado {

// What the records of a database tell of how image files became the input of a Data or AnnotatedData layer.
struct StoredImages {
  bool has_one_size = true;          // so the images were resized
  bool ignores_orientation = false;  // a record is a file whose EXIF orientation the layer does not apply
};

// Looks at the first thousand records. `forces_colors` is whether the layer has force_color or force_gray.
StoredImages examine_stored_images(const std::string& path, bool forces_colors, bool is_annotated);

}  // namespace cortado
