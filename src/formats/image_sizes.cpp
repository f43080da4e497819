#include "formats/image_sizes.h"

#include "cortado/error.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

// Takes the last word off the text, and gives 0 unless it is the side of an image.
int take_side(std::string_view& text) {
  const size_t gap = text.find_last_of(" \t");
  if (gap == std::string_view::npos) return 0;
  const int64_t side = parse_whole_number(text.substr(gap + 1)).value_or(0);
  text = trim(text.substr(0, gap));
  return side > 0 && side <= limits::kMaxImageSide ? static_cast<int>(side) : 0;
}

}  // namespace

std::vector<SizedImage> read_image_sizes(const std::string& path) {
  const std::string text = read_text_file(path);
  std::vector<SizedImage> images;
  for (const TextLine& line : nonblank_lines(text)) {
    std::string_view rest = line.text;
    const int width = take_side(rest);
    const int height = take_side(rest);
    if (width == 0 || height == 0) {
      throw UserError(Location{path, line.number}, "expected NAME HEIGHT WIDTH with sizes from 1 to {}, but found {}",
                      limits::kMaxImageSide, quoted_excerpt(line.text));
    }
    images.push_back({std::string(rest), height, width});
  }
  if (images.empty()) throw UserError(Location{path}, "this file lists no images");
  return images;
}

}  // namespace cortado
