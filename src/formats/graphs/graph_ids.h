#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/graphs/text_table.h"

namespace cortado {

// Turns the fields that stand for nodes, relations, graphs or classes into numbers from 0. Ids keep their order, and
// names are numbered in byte order, so that the order of a file's lines does not matter.
class Numbering {
 public:
  // Ids from `first` on. `hint` goes with one that is out of range.
  Numbering(std::string what, int64_t first, int64_t count, std::string hint = "")
      : what_(std::move(what)), hint_(std::move(hint)), first_(first), count_(count) {}
  // Names, of which there are none yet.
  explicit Numbering(std::string what) : what_(std::move(what)), named_(true) {}

  bool named() const { return named_; }
  int64_t count() const { return count_; }

  // The table must outlive this, and sort_names() must follow.
  void collect_names(TextTable& table, std::initializer_list<int> columns);
  void sort_names();
  // Both in turn, unless there are `trained` names, which then keep their numbers and must outlive this.
  // Returns the names by number.
  std::vector<std::string> number_column(TextTable& table, int column, const std::vector<std::string>& trained);

  // Of a field of the current row. Throws a UserError if it is unknown or out of range.
  int32_t read(const TextTable& table, int column) const;
  // As the files spell it.
  std::string spell(int64_t number) const;

 private:
  std::string what_, hint_;
  bool named_ = false, is_trained_ = false;
  int64_t first_ = 0, count_ = 0;
  std::vector<std::string_view> names_;
  std::unordered_map<std::string_view, int32_t> numbers_;
};

// Whether these columns hold names rather than ids. Most of their first fields decide, so that a slip among ids is
// refused instead of turning them all into names. Numbers with leading zeros, such as WordNet's, are names.
bool holds_names(TextTable& table, std::initializer_list<int> columns);
// Whether the column's first field is one of these names, some of which may look like ids.
bool holds_any_of(TextTable& table, int column, const std::vector<std::string>& names);

}  // namespace cortado
