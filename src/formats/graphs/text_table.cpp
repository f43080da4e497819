#include "formats/graphs/text_table.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/graphs/table_header.h"

namespace cortado {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool is_blank(char c) { return c == ' ' || c == '\t'; }

std::vector<std::string_view> words_of(std::string_view line) {
  constexpr std::string_view kSeparators = " \t,;";
  std::vector<std::string_view> words;
  for (size_t begin = line.find_first_not_of(kSeparators); begin != kNone;) {
    const size_t end = std::min(line.find_first_of(kSeparators, begin), line.size());
    words.push_back(line.substr(begin, end - begin));
    begin = line.find_first_not_of(kSeparators, end);
  }
  return words;
}

// A hashtag or a spreadsheet's "#REF!" starts with the same sign. So unless a space follows it, only a line above the
// rows that could not be one of them is a comment.
bool is_comment(std::string_view line, bool before_rows, int columns) {
  if (line[0] != '#' && line[0] != '%') return false;
  if (line.size() == 1 || is_blank(line[1]) || line[1] == line[0]) return true;
  const std::vector<std::string_view> words = words_of(line.substr(1));
  return before_rows && (std::ssize(words) != columns || count_titles(words) == columns);
}

// Just after the quote that closes the one at `begin`, or `begin` if none does.
size_t after_quotes(std::string_view line, size_t begin) {
  for (size_t i = begin + 1; i < line.size(); ++i) {
    if (line[i] == '\\' || (line[i] == '"' && line.substr(i + 1).starts_with('"'))) {
      ++i;
    } else if (line[i] == '"') {
      return i + 1;
    }
  }
  return begin;
}

}  // namespace

TextTable::TextTable(std::string path, int columns, std::string form)
    : path_(std::move(path)), form_(std::move(form)), text_(read_text_file(path_)), columns_(columns) {
  read_start();
}

void TextTable::rewind() {
  offset_ = 0;
  line_ = row_line_ = 0;
}

std::optional<std::string_view> TextTable::next_line() {
  while (offset_ < text_.size()) {
    const size_t end = std::min(text_.find('\n', offset_), text_.size());
    const std::string_view line = trim(std::string_view(text_).substr(offset_, end - offset_));
    offset_ = end + 1;
    ++line_;
    const bool is_empty_row = line.find_first_not_of(",; \t") == kNone;
    if (!is_empty_row && !is_comment(line, row_line_ == 0, columns_)) return line;
  }
  return std::nullopt;
}

// Sets the separator, the number of columns and their order.
void TextTable::read_start() {
  const std::optional<std::string_view> line = next_line();
  if (!line) return rewind();
  row_line_ = line_;
  choose_separator(*line);
  split(*line, separator_);
  if (columns_ == 0) columns_ = static_cast<int>(fields_.size());
  const Location place = where();
  const std::vector<std::string_view> first = fields_;
  try {
    std::vector<std::string_view> titles;
    if (starts_with_header()) {
      titles = header_ = first;
    } else {
      // Edge lists often give their titles in the last comment above the rows.
      const std::string_view above = trim(std::string_view(text_).substr(0, line->data() - text_.data()));
      const std::string_view comment = above.substr(above.rfind('\n') + 1);
      titles = words_of(comment.substr(std::min(comment.find_first_not_of("#%"), comment.size())));
      if (count_titles(titles) != columns_) titles.clear();
    }
    const std::vector<std::string_view> form = words_of(form_);
    if (std::ssize(form) == columns_ && titles.size() == form.size()) field_of_column_ = order_columns(titles, form);
  } catch (const UserError& error) {
    throw error.at(place);
  }
  rewind();
}

// Reads on from the first row as far as it takes to tell.
bool TextTable::starts_with_header() {
  if (std::ssize(fields_) != columns_) return false;
  HeaderJudge judge(fields_, /*of_edges=*/form_ == kEdgeForm);
  for (std::optional<std::string_view> line; !judge.is_sure() && (line = next_line());) {
    split(*line, separator_);
    if (std::ssize(fields_) == columns_) judge.add_row(fields_);
  }
  return judge.is_header();
}

bool TextTable::next() {
  std::optional<std::string_view> line;
  // Files that were joined repeat their header.
  do {
    line = next_line();
    if (!line) return false;
    row_line_ = line_;
    split(*line, separator_);
  } while (!header_.empty() && fields_ == header_);

  const int64_t count = std::ssize(fields_);
  if (count != columns_ && !split_numbers(*line)) {
    throw UserError(where(), "{} has {} field{}, but needs {}", quoted_excerpt(*line), count, count == 1 ? "" : "s",
                    columns_)
        .hint(fmt::format("a line is `{}`, split by tabs, commas or spaces", form_));
  }
  if (std::find(fields_.begin(), fields_.end(), "") != fields_.end()) {
    throw UserError(where(), "{} has an empty field", quoted_excerpt(*line));
  }
  return true;
}

// Takes the first separator that gives the right number of fields, or else the first that splits the line at all.
void TextTable::choose_separator(std::string_view line) {
  for (const char separator : {'\t', ',', ';', ' '}) {
    split(line, separator);
    if (fields_.size() < 2) continue;
    const bool fits = columns_ == 0 || std::ssize(fields_) == columns_;
    if (separator_ == 0 || fits) separator_ = separator;
    if (fits || separator == '\t') return;
  }
  if (separator_ == 0) separator_ = ' ';
}

void TextTable::split(std::string_view line, char separator) {
  fields_.clear();
  const auto ends_field = [&](char c) { return c == separator || (separator == ' ' && c == '\t'); };
  for (size_t at = 0; at < line.size(); ++at) {
    while (at < line.size() && (separator == '\t' ? line[at] == ' ' : is_blank(line[at]))) ++at;
    const size_t begin = at;
    if (at < line.size() && line[at] == '"') at = after_quotes(line, at);
    while (at < line.size() && !ends_field(line[at])) ++at;
    std::string_view field = trim(line.substr(begin, at - begin));
    if (field.size() > 2 && field.front() == '"' && field.back() == '"') field = field.substr(1, field.size() - 2);
    fields_.push_back(field);
  }
  while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
  // N-Triples end in a full stop.
  if (std::ssize(fields_) == columns_ + 1 && fields_.back() == ".") fields_.pop_back();
}

// A row of numbers can be read in only one way, whatever splits it.
bool TextTable::split_numbers(std::string_view line) {
  fields_ = words_of(line);
  return std::ssize(fields_) == columns_ && std::all_of(fields_.begin(), fields_.end(), [](std::string_view word) {
           return parse_number(word).has_value();
         });
}

int64_t TextTable::whole_number(int column, std::string_view what) const {
  if (const std::optional<int64_t> number = parse_whole_number(text(column))) return *number;
  throw UserError(where(), "the {} {} is not a whole number", what, quoted_excerpt(text(column)))
      .hint(may_be_thousands(text(column)) ? "it can be read in two ways; write it in digits alone"
                                           : fmt::format("a line is `{}`", form_));
}

float TextTable::number(int column, std::string_view what) const {
  const std::optional<double> number = parse_number(text(column));
  if (number && std::abs(*number) <= std::numeric_limits<float>::max()) return static_cast<float>(*number);
  throw UserError(where(), "the {} {} is not a {}number", what, quoted_excerpt(text(column)), number ? "finite " : "")
      .hint(number ? "" : fmt::format("a line is `{}`", form_));
}

}  // namespace cortado
