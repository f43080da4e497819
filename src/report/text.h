#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Text for a terminal.
namespace cortado {

// A user's text with its control characters and what is not UTF-8 spelled out, as "\x1b".
std::string printable(std::string_view text);

// "1,175,184,180"
std::string with_commas(int64_t number);

// Columns as wide as their contents.
class AlignedColumns {
 public:
  // A character for each column: '<' or '>'.
  explicit AlignedColumns(std::string alignments) : alignments_(std::move(alignments)) {}

  // Cells are made printable.
  void add_row(std::vector<std::string> cells);
  // Indented, with a newline after each row.
  std::string to_string() const;

 private:
  std::string alignments_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace cortado
