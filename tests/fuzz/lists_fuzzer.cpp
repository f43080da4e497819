// Any bytes are either refused with the list's name, or read with no line dropped.
#include "cortado/error.h"
#include "formats/image_sets/image_table.h"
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

// A table may have a header, and cells of several lines.
void check_rows_are_equally_long(std::string_view bytes) {
  try {
    const cortado::ImageTable table =
        cortado::parse_image_table(cortado::decode_text(std::string(bytes), "input"), "input", {});
    for (const cortado::CsvRow& row : table.rows) CORTADO_ASSERT(row.cells.size() == table.rows[0].cells.size());
    CORTADO_ASSERT(table.rows.at(0).cells.size() > 1);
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
  check_rows_are_equally_long(bytes);
  return 0;
}
