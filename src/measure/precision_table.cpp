#include "measure/precision_table.h"

#include <fmt/format.h>

#include <algorithm>

namespace cortado {
namespace {

constexpr ApVersion kVersions[] = {ApVersion::kElevenPoint, ApVersion::kMaxIntegral, ApVersion::kIntegral};

std::string_view name_of(ApVersion version) { return kApVersionNames[static_cast<int>(version)]; }

}  // namespace

std::string precision_table(const DetectionTally& tally, const std::vector<std::string>& names) {
  size_t width = 5;
  for (const std::string& name : names) width = std::max(width, name.size());
  std::string text = fmt::format("{:<{}}  {:>8}  {:>10}", "class", width, "boxes", "detections");
  std::vector<std::vector<DetectionTally::ClassResult>> by_version;
  for (const ApVersion version : kVersions) {
    text += fmt::format("  {:>11}", name_of(version));
    by_version.push_back(tally.results(version));
  }
  for (size_t i = 0; i < by_version[0].size(); ++i) {
    const DetectionTally::ClassResult& result = by_version[0][i];
    const std::string name = result.label < std::ssize(names) ? names[result.label] : std::to_string(result.label);
    text += fmt::format("\n{:<{}}  {:>8}  {:>10}", name, width, result.boxes, result.detections);
    for (const auto& results : by_version) text += fmt::format("  {:>11.4f}", results[i].average_precision);
  }
  return text + "\n";
}

std::string precision_summary(const DetectionTally& tally) {
  std::string text;
  for (const ApVersion version : kVersions) {
    text += fmt::format("{}{:.4f} ({})", text.empty() ? "mAP " : ", ", DetectionTally::mean_of(tally.results(version)),
                        name_of(version));
  }
  return text;
}

}  // namespace cortado
