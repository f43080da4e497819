#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cortado/error.h"
#include "formats/text_file.h"

namespace cortado {

constexpr const char* kEdgeForm = "source relation target";

// Reads a text file as rows of fields. Its first row decides whether tabs, commas, semicolons or spaces split them.
// Blank lines and comments are passed over, a header orders the columns, and a field may stand in double quotes.
class TextTable {
 public:
  // `form` names the fields for messages, as in "node class". With 0 `columns`, the first row says how many there are.
  TextTable(std::string path, int columns, std::string form);
  TextTable(const TextTable&) = delete;
  TextTable& operator=(const TextTable&) = delete;

  // Moves to the next row; false at the end. Throws a UserError if it has another number of fields.
  bool next();
  void rewind();

  int columns() const { return columns_; }
  int64_t bytes() const { return std::ssize(text_); }
  // The current row, or after the end the last one.
  Location where() const { return {path_, row_line_}; }

  // A field stays valid as long as the table. `what` is its name in messages.
  std::string_view text(int column) const {
    return fields_[field_of_column_.empty() ? column : field_of_column_[column]];
  }
  int64_t whole_number(int column, std::string_view what) const;
  float number(int column, std::string_view what) const;

 private:
  std::optional<std::string_view> next_line();
  void choose_separator(std::string_view line);
  void split(std::string_view line, char separator);
  bool split_numbers(std::string_view line);
  void read_start();
  bool starts_with_header();

  std::string path_, form_, text_;
  int columns_;
  char separator_ = 0;
  size_t offset_ = 0;
  int line_ = 0, row_line_ = 0;
  std::vector<std::string_view> fields_, header_;
  std::vector<int> field_of_column_;  // empty without a header
};

}  // namespace cortado
