#include "formats/graphs/text_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/lower_case.h"
#include "formats/text_file.h"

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

// The word of a table's form that a column's title stands for; empty if it is no familiar title.
std::string_view meaning_of_title(std::string_view title) {
  constexpr std::string_view kSynonyms[] = {"source src from head subject",
                                            "relation rel type edge_type predicate",
                                            "target dst to tail object",
                                            "node id name entity",
                                            "class label",
                                            "graph"};
  std::string word = lower_case(title);
  if (word.ends_with("_id")) word.resize(word.size() - 3);
  for (const std::string_view synonyms : kSynonyms) {
    const std::vector<std::string_view> words = words_of(synonyms);
    if (std::find(words.begin(), words.end(), word) != words.end()) return words[0];
  }
  return {};
}

bool is_header(const std::vector<std::string_view>& fields) {
  return std::all_of(fields.begin(), fields.end(),
                     [](std::string_view field) { return !meaning_of_title(field).empty(); });
}

// A hashtag or a spreadsheet's "#REF!" starts with the same sign. So unless a space follows it, only a line above the
// rows that could not be one of them is a comment.
bool is_comment(std::string_view line, bool before_rows, int columns) {
  if (line[0] != '#' && line[0] != '%') return false;
  if (line.size() == 1 || is_blank(line[1]) || line[1] == line[0]) return true;
  const std::vector<std::string_view> words = words_of(line.substr(1));
  return before_rows && (std::ssize(words) != columns || is_header(words));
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

std::optional<double> parse_number(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  double number = 0;
  const auto parsed = std::from_chars(word.data(), word.data() + word.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != word.data() + word.size()) return std::nullopt;
  return number;
}

std::optional<int64_t> parse_whole_number(std::string_view word) {
  int64_t whole = 0;
  const auto parsed = std::from_chars(word.data(), word.data() + word.size(), whole);
  if (parsed.ec == std::errc() && parsed.ptr == word.data() + word.size()) return whole;
  const std::optional<double> number = parse_number(word);
  if (!number || !std::isfinite(*number) || *number != std::trunc(*number)) return std::nullopt;
  return static_cast<int64_t>(std::clamp(*number, -0x1p62, 0x1p62));
}

std::string quoted_excerpt(std::string_view text) {
  constexpr size_t kMostBytes = 120;
  return fmt::format("'{}{}'", text.substr(0, kMostBytes), text.size() > kMostBytes ? "..." : "");
}

TextTable::TextTable(std::string path, int columns, std::string form)
    : path_(std::move(path)), form_(std::move(form)), text_(read_text_file(path_)), columns_(columns) {}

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

bool TextTable::next() {
  const bool is_first = row_line_ == 0;
  const std::optional<std::string_view> line = next_line();
  if (!line) return false;
  row_line_ = line_;
  if (separator_ == 0) choose_separator(*line);
  split(*line, separator_);
  if (columns_ == 0) columns_ = static_cast<int>(fields_.size());
  if (is_first && is_header(fields_)) {
    follow_header();
    return next();
  }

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

// The first that gives the right number of fields, or else the first that splits the line at all.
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

// A column that the header names goes to its place in the form, and the others keep their order.
void TextTable::follow_header() {
  const std::vector<std::string_view> form = words_of(form_);
  if (std::ssize(form) != columns_ || std::ssize(fields_) != columns_) return;
  std::vector<int> unplaced(columns_);
  std::iota(unplaced.begin(), unplaced.end(), 0);
  field_of_column_.assign(columns_, -1);
  for (const bool by_title : {true, false}) {
    for (int column = 0; column < columns_; ++column) {
      const auto found = std::find_if(unplaced.begin(), unplaced.end(), [&](int field) {
        return !by_title || meaning_of_title(fields_[field]) == form[column];
      });
      if (field_of_column_[column] >= 0 || found == unplaced.end()) continue;
      field_of_column_[column] = *found;
      unplaced.erase(found);
    }
  }
}

int64_t TextTable::whole_number(int column, std::string_view what) const {
  if (const std::optional<int64_t> number = parse_whole_number(text(column))) return *number;
  throw UserError(where(), "the {} {} is not a whole number", what, quoted_excerpt(text(column)))
      .hint(fmt::format("a line is `{}`; a header must start with #", form_));
}

float TextTable::number(int column, std::string_view what) const {
  const std::optional<double> number = parse_number(text(column));
  if (number && std::abs(*number) <= std::numeric_limits<float>::max()) return static_cast<float>(*number);
  throw UserError(where(), "the {} {} is not a {}number", what, quoted_excerpt(text(column)), number ? "finite " : "")
      .hint(number ? "" : fmt::format("a line is `{}`; a header must start with #", form_));
}

}  // namespace cortado
