#include "formats/image_sets/csv.h"

#include <algorithm>
#include <utility>

#include "cortado/error.h"
#include "formats/lists.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

// Takes a cell off `text`, and leaves the separator or line end after it. `place` follows the lines in the cell.
std::string take_cell(std::string_view& text, char separator, Location& place) {
  const auto take_rest = [&] {
    const char ends[] = {separator, '\n'};
    const std::string_view rest = text.substr(0, text.find_first_of(std::string_view(ends, 2)));
    text.remove_prefix(rest.size());
    return rest;
  };
  while (text.starts_with(' ')) text.remove_prefix(1);
  if (!text.starts_with('"')) return std::string(unquote(take_rest()));
  std::string cell;
  for (bool is_first = true; text.starts_with('"'); is_first = false) {
    const size_t close = text.find('"', 1);
    if (close == std::string_view::npos) throw UserError(place, "a quote opens here, and none closes it");
    cell += text.substr(is_first ? 1 : 0, is_first ? close - 1 : close);
    text.remove_prefix(close + 1);
  }
  if (const std::string_view rest = trim(take_rest()); !rest.empty()) {
    throw UserError(place, "{} follows the quote that closes a cell", quoted_excerpt(rest))
        .hint("a quote is missing, or one inside the cell is not doubled");
  }
  place.line += static_cast<int>(std::count(cell.begin(), cell.end(), '\n'));
  return std::string(trim(cell));
}

}  // namespace

std::vector<CsvRow> parse_csv(std::string_view text, char separator, const std::string& file) {
  std::vector<CsvRow> rows;
  for (Location place{file, 1}; !text.empty(); ++place.line) {
    CsvRow row{.line = place.line};
    for (bool goes_on = true; goes_on;) {
      row.cells.push_back(take_cell(text, separator, place));
      goes_on = text.starts_with(separator);
      text.remove_prefix(text.empty() ? 0 : 1);
    }
    const auto is_empty = [](const std::string& cell) { return cell.empty(); };
    if (!std::all_of(row.cells.begin(), row.cells.end(), is_empty)) rows.push_back(std::move(row));
  }
  return rows;
}

std::string to_csv_cell(std::string_view text) {
  if (text.find_first_of(",;\t\n\"") == std::string_view::npos && unquote(text) == text) return std::string(text);
  std::string cell = "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

}  // namespace cortado
