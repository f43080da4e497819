#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/image_sets/csv.h"

namespace cortado {

// Images and the text of their labels, whatever form they came in.
struct ImageTable {
  std::vector<CsvRow> rows;         // an image's name and then its labels; at least one, and all equally long
  std::vector<std::string> titles;  // of the labels, if there was a header
  bool has_decimal_commas = false;  // whether a number may have one
};

struct ColumnChoice {
  std::string image;
  std::vector<std::string> labels;
  std::vector<std::string> usual_labels;  // taken in place of no `labels`, if the table has all of these titles
  bool has_one_label_cell = false;        // in a plain list too, where it is then the rest of the line
};

// From the decoded text of a list, or of a table with commas, semicolons or tabs. Either may have a header.
ImageTable parse_image_table(std::string_view text, const std::string& file, const ColumnChoice& columns);

}  // namespace cortado
