#include "job/average_precision.h"

#include <algorithm>
#include <cmath>

namespace cortado {

std::optional<ApVersion> find_ap_version(std::string_view name) {
  const auto* found = std::ranges::find(kApVersionNames, name);
  if (found == std::end(kApVersionNames)) return std::nullopt;
  return static_cast<ApVersion>(found - std::begin(kApVersionNames));
}

void DetectionTally::add(std::span<const float> rows) {
  constexpr float kLargest = 1e9;
  for (; rows.size() >= kRowWidth; rows = rows.subspan(kRowWidth)) {
    if (!(rows[1] >= 0 && rows[1] < kLargest) || std::isnan(rows[2])) continue;
    const auto label = static_cast<int>(rows[1]);
    if (rows[0] == -1) {
      boxes_[label] += static_cast<int64_t>(std::clamp(rows[2], 0.F, kLargest));
    } else if (rows[3] != 0 || rows[4] != 0) {
      marks_[label].push_back({rows[2], rows[3] != 0});
    }
  }
}

double DetectionTally::average_precision(std::vector<Mark> marks, int64_t boxes, ApVersion version) {
  if (boxes == 0) return 0;
  std::ranges::stable_sort(marks, [](const Mark& a, const Mark& b) { return a.score > b.score; });
  // Only a true detection raises the recall or the precision, so the curve needs a point for those alone.
  std::vector<double> precisions;
  for (size_t i = 0; i < marks.size(); ++i) {
    if (marks[i].is_true) precisions.push_back(static_cast<double>(precisions.size() + 1) / static_cast<double>(i + 1));
  }
  if (version != ApVersion::kIntegral) {
    for (size_t i = precisions.size(); i > 1; --i) precisions[i - 2] = std::max(precisions[i - 2], precisions[i - 1]);
  }
  double total = 0;
  if (version != ApVersion::kElevenPoint) {
    for (const double precision : precisions) total += precision;
    return total / static_cast<double>(boxes);
  }
  // The recall is a float, as in the SSD fork, so exactly 7/10 and 9/10 fall short of their points.
  const auto recall = [&](size_t i) { return static_cast<float>(i + 1) / static_cast<float>(boxes); };
  size_t at = 0;
  for (int tenths = 0; tenths <= 10; ++tenths) {
    while (at < precisions.size() && recall(at) < tenths / 10.0) ++at;
    if (at < precisions.size()) total += precisions[at];
  }
  return total / 11;
}

std::vector<DetectionTally::ClassResult> DetectionTally::results(ApVersion version) const {
  std::vector<ClassResult> results;
  for (const auto& [label, boxes] : boxes_) {
    ClassResult& result = results.emplace_back(ClassResult{label, boxes});
    const auto found = marks_.find(label);
    if (found == marks_.end()) continue;
    result.detections = std::ssize(found->second);
    result.average_precision = average_precision(found->second, boxes, version);
  }
  return results;
}

double DetectionTally::mean_of(const std::vector<ClassResult>& results) {
  double total = 0;
  for (const ClassResult& result : results) total += result.average_precision;
  return results.empty() ? 0 : total / static_cast<double>(results.size());
}

}  // namespace cortado
