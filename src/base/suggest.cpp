#include "base/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace cortado {
namespace {

// Comparing takes time in the product of the lengths, and nobody types a longer name.
constexpr size_t kLongestName = 256;

std::string without_case_and_separators(std::string_view name) {
  std::string folded;
  for (const char c : name) {
    if (c != '_' && c != '-' && c != ' ') folded += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return folded;
}

// Insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> before(b.size() + 1), above(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(before, above);
    std::swap(above, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) row[j] = std::min(row[j], before[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string nearest_spelling(std::string_view name, const std::vector<std::string>& candidates) {
  if (name.size() > kLongestName) return "";
  const std::string folded = without_case_and_separators(name);
  const size_t allowed = std::clamp<size_t>(folded.size() / 3, 1, 3);
  std::string best;
  std::pair<size_t, size_t> best_distance{allowed + 2, 0};
  for (const std::string& candidate : candidates) {
    if (candidate == name || candidate.size() > kLongestName) continue;
    const std::string other = without_case_and_separators(candidate);
    size_t distance = edit_distance(folded, other);
    if (distance > allowed || distance >= std::max(folded.size(), other.size())) {
      // A name cut short, such as "Conv" or "kernel", is the last resort.
      if (folded.size() < 3 || !other.starts_with(folded)) continue;
      distance = allowed + 1;
    }
    const std::pair<size_t, size_t> both{distance, edit_distance(name, candidate)};
    if (both < best_distance) {
      best_distance = both;
      best = candidate;
    }
  }
  return best;
}

std::string did_you_mean(std::string_view name, const std::vector<std::string>& candidates) {
  const std::string nearest = nearest_spelling(name, candidates);
  return nearest.empty() ? "" : "did you mean '" + nearest + "'?";
}

std::string did_you_mean_or_list(std::string_view name, const std::vector<std::string>& candidates) {
  std::string hint = did_you_mean(name, candidates);
  if (!hint.empty()) return hint;
  for (const std::string& candidate : candidates) hint += (hint.empty() ? "the choices are " : ", ") + candidate;
  return hint;
}

}  // namespace cortado
