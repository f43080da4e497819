#include "formats/graphs/graph_ids.h"

#include <algorithm>

namespace cortado {

void Numbering::collect_names(TextTable& table, std::initializer_list<int> columns) {
  while (table.next()) {
    for (const int column : columns) {
      if (numbers_.try_emplace(table.text(column)).second) names_.push_back(table.text(column));
    }
  }
  table.rewind();
}

void Numbering::sort_names() {
  std::sort(names_.begin(), names_.end());
  count_ = 0;
  for (const std::string_view name : names_) numbers_[name] = static_cast<int32_t>(count_++);
}

std::vector<std::string> Numbering::number_column(TextTable& table, int column,
                                                  const std::vector<std::string>& trained) {
  is_trained_ = !trained.empty();
  names_.assign(trained.begin(), trained.end());
  if (!is_trained_) collect_names(table, {column});
  sort_names();
  return {names_.begin(), names_.end()};
}

int32_t Numbering::read(const TextTable& table, int column) const {
  if (named_) {
    const auto found = numbers_.find(table.text(column));
    if (found != numbers_.end()) return found->second;
    throw UserError(table.where(), "{} no {} {}", is_trained_ ? "the train net's files have" : "the graph has", what_,
                    quoted_excerpt(table.text(column)));
  }
  const int64_t id = table.whole_number(column, what_);
  if (id >= first_ && id < first_ + count_) return static_cast<int32_t>(id - first_);
  throw UserError(table.where(), "the {} {} is out of range: it must be from {} to {}", what_,
                  quoted_excerpt(table.text(column)), first_, first_ + count_ - 1)
      .hint(id < first_ ? "" : hint_);
}

std::string Numbering::spell(int64_t number) const {
  return named_ ? quoted_excerpt(names_[number]) : std::to_string(first_ + number);
}

bool holds_names(TextTable& table, std::initializer_list<int> columns) {
  constexpr int kRowsToLookAt = 1000;
  int64_t lead_of_names = 0, lead_in_first_row = 0;
  bool has_leading_zeros = false;
  for (int row = 0; row < kRowsToLookAt && table.next(); ++row) {
    for (const int column : columns) {
      const std::string_view field = table.text(column);
      lead_of_names += parse_number(field) ? -1 : 1;
      has_leading_zeros |=
          field.size() > 1 && field[0] == '0' && field.find_first_not_of("0123456789") == std::string_view::npos;
    }
    if (row == 0) lead_in_first_row = lead_of_names;
  }
  table.rewind();
  return has_leading_zeros || (lead_of_names != 0 ? lead_of_names > 0 : lead_in_first_row >= 0);
}

bool holds_any_of(TextTable& table, int column, const std::vector<std::string>& names) {
  const bool holds = table.next() && std::ranges::find(names, table.text(column)) != names.end();
  table.rewind();
  return holds;
}

}  // namespace cortado
