// Any bytes are either refused with the list's name, or read with no line dropped.
#include "cortado/error.h"
#include "formats/lists.h"
#include "formats/text_file.h"

namespace {

template <typename Parse>
void check_every_line_is_read(std::string_view bytes, Parse parse) {
  try {
    const std::string text = cortado::decode_text(std::string(bytes), "input");
    CORTADO_ASSERT(parse(text, "input").size() == cortado::nonblank_lines(text).size());
  } catch (const cortado::UserError& error) {
    CORTADO_ASSERT(error.where().file == "input");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  check_every_line_is_read(bytes, cortado::parse_image_list);
  check_every_line_is_read(bytes, cortado::parse_image_pairs);
  check_every_line_is_read(bytes, cortado::parse_file_list);
  return 0;
}
