#include "formats/graphs/table_header.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "base/lower_case.h"
#include "cortado/error.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

// The word of a table's form that a title stands for; empty if it is no usual title.
std::string_view meaning_of(std::string_view title) {
  constexpr std::string_view kSynonyms[] = {
      " source src from head subject start node1 id1 entity1 ",
      " relation rel relationship type edge edgelabel etype predicate interaction ",
      " target dst dest destination to tail object end node2 id2 entity2 ",
      " node id name entity ",
      " class label category ",
      " graph "};
  std::string word = lower_case(title);
  std::erase_if(word, [](char c) { return c == '_' || c == '-' || c == ' ' || c == ':'; });
  // As in "FromNodeId" and "edge_type".
  for (const std::string_view ending : {"id", "name", "node", "type"}) {
    if (word.size() > ending.size() && word.ends_with(ending)) word.resize(word.size() - ending.size());
  }
  for (const std::string_view synonyms : kSynonyms) {
    if (synonyms.find(" " + word + " ") != std::string_view::npos) return synonyms.substr(1, synonyms.find(' ', 1) - 1);
  }
  return {};
}

bool is_number(std::string_view field) { return parse_number(field).has_value(); }

}  // namespace

int count_titles(const std::vector<std::string_view>& fields) {
  return static_cast<int>(std::ranges::count_if(fields, [](auto field) { return !meaning_of(field).empty(); }));
}

HeaderJudge::HeaderJudge(std::vector<std::string_view> first_row, bool of_edges)
    : first_(std::move(first_row)), of_edges_(of_edges), titles_(count_titles(first_)) {
  if (titles_ == std::ssize(first_)) verdict_ = Verdict::kHeader;
  if (std::ranges::any_of(first_, is_number)) verdict_ = Verdict::kRow;
}

void HeaderJudge::add_row(const std::vector<std::string_view>& row) {
  if (row == first_) return;
  // A title appears only once in a file, so a first row whose field comes again is data. A node may come again as
  // either end of an edge.
  for (size_t i = 0; i < row.size(); ++i) {
    const bool comes_again = row[i] == first_[i] || (of_edges_ && row[2 - i] == first_[i]);
    if (comes_again && (titles_ < 2 || !meaning_of(first_[i]).empty())) verdict_ = Verdict::kRow;
  }
  // Words above a row of numbers are titles. But a name may happen to be a number, so only the second row is judged,
  // and an edge needs numbers for both its nodes.
  const bool has_numbers =
      of_edges_ ? is_number(row[0]) && (is_number(row[1]) || is_number(row[2])) : std::ranges::any_of(row, is_number);
  if (later_rows_++ == 0 && has_numbers && verdict_ == Verdict::kOpen) verdict_ = Verdict::kHeader;
}

bool HeaderJudge::is_header() const {
  if (is_sure()) return verdict_ == Verdict::kHeader;
  // A header that is taken for a row of labels or features is refused later, as an unknown node or a bad number.
  if (!of_edges_) return titles_ > 0 && later_rows_ > 0;
  if (titles_ < 2 && later_rows_ + titles_ >= 2) {
    throw UserError("this line may be a header or an edge: no other edge has its nodes or its relation")
        .hint("if it is a header, use the titles source, relation and target; if it is an edge, put those above it");
  }
  return titles_ >= 2;
}

std::vector<int> order_columns(const std::vector<std::string_view>& titles, const std::vector<std::string_view>& form) {
  std::vector<int> unplaced(form.size()), order(form.size(), -1);
  std::iota(unplaced.begin(), unplaced.end(), 0);
  for (size_t column = 0; column < form.size(); ++column) {
    const auto found =
        std::ranges::find_if(unplaced, [&](int field) { return meaning_of(titles[field]) == form[column]; });
    if (found == unplaced.end()) continue;
    order[column] = *found;
    unplaced.erase(found);
  }
  if (form.size() == 3 && form[1] == "relation" && order[1] < 0 && unplaced.size() > 1) {
    throw UserError("this header does not say which column holds the relation")
        .hint("use the titles source, relation and target, in any order");
  }
  auto next = unplaced.begin();
  for (int& field : order) field = field < 0 ? *next++ : field;
  return order;
}

}  // namespace cortado
