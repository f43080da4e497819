#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cortado {

struct CsvRow {
  std::vector<std::string> cells;  // trimmed, and without their quotes
  int line = 0;                    // on which it starts
};

// Decoded text as in RFC 4180: a cell in double quotes may hold separators, line ends and doubled quotes. Rows whose
// cells are all empty are left out. `file` is for messages.
std::vector<CsvRow> parse_csv(std::string_view text, char separator, const std::string& file);

// In quotes, unless it is plain.
std::string to_csv_cell(std::string_view text);

}  // namespace cortado
