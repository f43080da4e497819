#include "formats/image_sets/image_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/lower_case.h"
#include "base/suggest.h"
#include "cortado/error.h"
#include "formats/images/image.h"
#include "formats/lists.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kImageTitles =
    " image images img file files filename filepath path imagepath imgpath imagename imagefile imageid photo ";
constexpr std::string_view kLabelTitles = " label labels class classes classname category target tags ";
constexpr std::string_view kIndexTitles = "  id index unnamed0 ";  // pandas leaves its index without a title

bool is_among(std::string_view title, std::string_view titles) {
  std::string word = lower_case(title);
  std::erase_if(word, [](char c) { return c == '_' || c == '-' || c == ' ' || c == ':'; });
  return titles.find(" " + word + " ") != std::string_view::npos;
}

bool is_number(const std::string& cell) { return parse_number(cell).has_value(); }
bool names_image(const std::string& cell) { return has_image_ending(cell); }

// The cells of one line; none if its quotes do not fit that separator.
Cells try_split(std::string_view line, char separator) {
  try {
    std::vector<CsvRow> rows = parse_csv(line, separator, "");
    return rows.empty() ? Cells() : std::move(rows[0].cells);
  } catch (const UserError&) {
    return {};
  }
}

// A name in a plain list may hold commas, so a separator is one that sets the name of an image apart. Names without
// an ending tell nothing, and then the name of the file has to. None for a plain list.
std::optional<char> find_separator(const std::vector<TextLine>& lines, const std::string& file) {
  constexpr size_t kLinesTried = 5;
  const bool is_named_table = lower_case(file).ends_with(".csv") || lower_case(file).ends_with(".tsv");
  // In a plain list, tabs are white space that may be doubled or alternate with spaces.
  const bool has_regular_tabs = std::all_of(lines.begin(), lines.end(), [](const TextLine& line) {
    return line.text.find('\t') != std::string_view::npos && line.text.find("\t\t") == std::string_view::npos;
  });
  for (size_t i = 0; i < std::min(lines.size(), kLinesTried); ++i) {
    for (const char separator : {'\t', ';', ','}) {
      const Cells cells = try_split(lines[i].text, separator);
      if (cells.size() < 2 || std::none_of(cells.begin(), cells.end(), names_image)) continue;
      if (separator == '\t' && !has_regular_tabs && !is_named_table) return std::nullopt;
      return separator;
    }
  }
  for (const char separator : {'\t', ';', ','}) {
    const Cells first = try_split(lines[0].text, separator);
    const bool fits = first.size() > 1 && std::none_of(lines.begin(), lines.end(), [&](const TextLine& line) {
                        return has_image_ending(split_off_text(line.text)[0]);
                      });
    if (fits && (is_named_table || is_among(first[0], kImageTitles))) return separator;
  }
  return std::nullopt;
}

std::vector<CsvRow> split_list(const std::vector<TextLine>& lines, bool has_one_label_cell) {
  // A number at the end may also belong to the name of a class, as in "a.jpg boeing 747".
  const auto ends_in_number = [](const TextLine& line) {
    const std::vector<std::string_view> parts = split_off_numbers(line.text);
    return !parts.empty() && (has_image_ending(parts[0]) || !has_image_ending(split_off_text(line.text)[0]));
  };
  const bool has_numbers =
      !has_one_label_cell && 2 * std::count_if(lines.begin(), lines.end(), ends_in_number) >= std::ssize(lines);
  std::vector<CsvRow> rows;
  for (const TextLine& line : lines) {
    std::vector<std::string_view> parts = split_off_numbers(line.text);
    if (!has_numbers || parts.empty()) parts = split_off_text(line.text);
    rows.push_back({Cells(parts.begin(), parts.end()), line.number});
  }
  // The header of a list has a word for each column.
  if (rows.size() > 1 && rows[1].cells.size() > 2 && !names_image(rows[0].cells[0]) && !ends_in_number(lines[0])) {
    std::string words(lines[0].text);
    std::replace(words.begin(), words.end(), '\t', ' ');
    rows[0].cells = try_split(words, ' ');
    std::erase(rows[0].cells, "");
  }
  return rows;
}

// A row that is taken for a header is lost, so one that could be an image with its label is not.
bool is_header(const Cells& first, const Cells& second) {
  if (std::any_of(first.begin(), first.end(), names_image)) return false;
  const auto has = [&](std::string_view titles) {
    return std::any_of(first.begin(), first.end(), [&](const std::string& cell) { return is_among(cell, titles); });
  };
  const bool has_numbers = std::any_of(first.begin(), first.end(), is_number);
  const bool numbers_follow = std::any_of(second.begin(), second.end(), is_number);
  const bool images_follow = std::any_of(second.begin(), second.end(), names_image);
  if (has_numbers) return images_follow && has(kImageTitles);
  return images_follow || numbers_follow || has(kImageTitles) || has(kLabelTitles) || has(kIndexTitles);
}

// Which cells of a row are its image and its labels.
class ColumnFinder {
 public:
  ColumnFinder(const std::vector<CsvRow>& rows, Cells titles, Location place)
      : rows_(rows), titles_(std::move(titles)), place_(std::move(place)) {}

  size_t image(const std::string& title) const {
    if (!title.empty()) return titled(title, "image_column");
    const Cells& first = rows_[0].cells;
    if (const auto found = std::find_if(first.begin(), first.end(), names_image); found != first.end()) {
      return found - first.begin();
    }
    const std::vector<size_t> likely = among(all_but(SIZE_MAX), kImageTitles);
    return likely.empty() ? 0 : likely[0];
  }

  std::vector<size_t> labels(const ColumnChoice& choice, size_t image) const {
    const auto is_title = [&](const std::string& name) { return std::count(titles_.begin(), titles_.end(), name) > 0; };
    const bool has_usual = std::all_of(choice.usual_labels.begin(), choice.usual_labels.end(), is_title);
    std::vector<size_t> columns;
    for (const std::string& title : choice.labels.empty() && has_usual ? choice.usual_labels : choice.labels) {
      columns.push_back(titled(title, "label_column"));
    }
    if (!columns.empty()) return columns;

    columns = all_but(image);
    if (columns.size() < 2 || titles_.empty()) return columns;
    std::erase_if(columns, [&](size_t column) { return is_among(titles_[column], kIndexTitles); });
    if (std::vector<size_t> likely = among(columns, kLabelTitles); likely.size() == 1) return likely;
    // By most of its cells, so that a bad one is refused later, with its line.
    const auto has_number = [&](size_t column) {
      const auto starts_like_one = [&](const CsvRow& row) {
        const std::string& cell = row.cells[column];
        return is_number(cell.substr(0, cell.find(',')));
      };
      return 2 * std::count_if(rows_.begin(), rows_.end(), starts_like_one) >= std::ssize(rows_);
    };
    if (columns.size() == 1 || (!columns.empty() && std::all_of(columns.begin(), columns.end(), has_number))) {
      return columns;
    }
    throw UserError(place_, "it is not clear which of the columns {} holds the labels", fmt::join(titles_, ", "))
        .hint("name it with label_column");
  }

 private:
  size_t titled(const std::string& title, const char* field) const {
    const auto found = std::find(titles_.begin(), titles_.end(), title);
    if (found != titles_.end()) return found - titles_.begin();
    throw UserError(place_, "{} is '{}', but no column has that title", field, title)
        .hint(titles_.empty() ? "the file has no header" : did_you_mean_or_list(title, titles_));
  }

  // Spreadsheets add columns that hold nothing.
  std::vector<size_t> all_but(size_t skipped) const {
    std::vector<size_t> columns(rows_[0].cells.size());
    std::iota(columns.begin(), columns.end(), 0);
    std::erase_if(columns, [&](size_t column) {
      const auto is_empty = [&](const CsvRow& row) { return row.cells[column].empty(); };
      return column == skipped || std::all_of(rows_.begin(), rows_.end(), is_empty);
    });
    return columns;
  }

  std::vector<size_t> among(std::vector<size_t> columns, std::string_view titles) const {
    std::erase_if(columns, [&](size_t column) { return titles_.empty() || !is_among(titles_[column], titles); });
    return columns;
  }

  const std::vector<CsvRow>& rows_;
  Cells titles_;
  Location place_;
};

size_t used_cells(const Cells& cells) {
  size_t count = cells.size();
  while (count > 0 && cells[count - 1].empty()) --count;
  return count;
}

// What stands alone in the rows above a header, such as a caption or Excel's "sep=;".
void drop_title(std::vector<CsvRow>& rows) {
  const auto first = std::find_if(rows.begin(), rows.end(), [](const CsvRow& row) {
    return used_cells(row.cells) > 1 || names_image(row.cells[0]);
  });
  if (rows.end() - first > 1 && is_header(first->cells, (first + 1)->cells)) rows.erase(rows.begin(), first);
}

// Empty cells at the end of a row may be there or not. Every row gets as many cells as the first one has.
void make_equally_long(std::vector<CsvRow>& rows, const std::string& file) {
  const size_t count = rows[0].cells.size();
  for (CsvRow& row : rows) {
    if (used_cells(row.cells) > count) {
      throw UserError({file, row.line}, "this line has {} columns, but line {} has {}", used_cells(row.cells),
                      rows[0].line, count)
          .hint("give every image as many labels, and put quotes around a cell that holds the separator");
    }
    row.cells.resize(count);
  }
}

}  // namespace

ImageTable parse_image_table(std::string_view text, const std::string& file, const ColumnChoice& columns) {
  const std::vector<TextLine> lines = nonblank_lines(text);
  if (lines.empty()) throw UserError(Location{file}, "the list is empty");
  const std::optional<char> separator = find_separator(lines, file);
  std::vector<CsvRow> rows =
      separator ? parse_csv(text, *separator, file) : split_list(lines, columns.has_one_label_cell);
  if (separator) drop_title(rows);
  if (rows.empty()) throw UserError(Location{file}, "the list is empty");
  make_equally_long(rows, file);

  const Location place{file, rows[0].line};
  Cells titles;
  if (is_header(rows[0].cells, rows.size() > 1 ? rows[1].cells : Cells())) {
    titles = rows[0].cells;
    std::erase_if(rows, [&](const CsvRow& row) { return row.cells == titles; });  // joined files repeat it
    if (rows.empty()) throw UserError(place, "the list is empty but for its header");
  }
  const ColumnFinder finder(rows, titles, place);
  const size_t image = finder.image(columns.image);
  const std::vector<size_t> labels = finder.labels(columns, image);
  if (labels.empty()) {
    throw UserError({file, rows[0].line}, "{} has no label", quoted_excerpt(rows[0].cells[image]))
        .hint("a line is an image's name and its class");
  }

  ImageTable table{.has_decimal_commas = separator == ';'};
  for (CsvRow& row : rows) {
    Cells chosen = {row.cells[image]};
    if (chosen[0].empty()) throw UserError({file, row.line}, "this line names no image");
    for (const size_t column : labels) chosen.push_back(row.cells[column]);
    row.cells = std::move(chosen);
  }
  table.rows = std::move(rows);
  for (const size_t column : labels) {
    if (!titles.empty()) table.titles.push_back(titles[column]);
  }
  return table;
}

}  // namespace cortado
