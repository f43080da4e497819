#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// The header of a graph's table. Where nodes have names, a header looks much like a row.
namespace cortado {

// How many of the fields are usual titles, such as "src", "Node 1" or "relationship_type".
int count_titles(const std::vector<std::string_view>& fields);

// Decides whether a table's first row is a header, from its words and the rows after it.
class HeaderJudge {
 public:
  HeaderJudge(std::vector<std::string_view> first_row, bool of_edges);

  // Whether further rows would change nothing.
  bool is_sure() const { return verdict_ != Verdict::kOpen; }
  void add_row(const std::vector<std::string_view>& row);
  // Throws a UserError, with no place, for a first edge that may just as well be a header.
  bool is_header() const;

 private:
  enum class Verdict : uint8_t { kOpen, kHeader, kRow };

  std::vector<std::string_view> first_;
  bool of_edges_;
  int titles_;
  int64_t later_rows_ = 0;
  Verdict verdict_ = Verdict::kOpen;
};

// For each word of the form, such as "source relation target", the field that holds it. A column that the titles name
// goes to its place, and the others keep their order. Throws a UserError, with no place, if that leaves it open which
// column of an edge is the relation.
std::vector<int> order_columns(const std::vector<std::string_view>& titles, const std::vector<std::string_view>& form);

}  // namespace cortado
