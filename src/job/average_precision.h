#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace cortado {

enum class ApVersion : uint8_t {
  kIntegral,     // the area under the curve of precision over recall
  kMaxIntegral,  // the same under its upper envelope, as in PASCAL VOC from 2010 on
  kElevenPoint,  // the mean of that envelope at eleven recalls, as in VOC 2007
};
// As a solver's ap_version spells them, in that order.
constexpr std::string_view kApVersionNames[] = {"Integral", "MaxIntegral", "11point"};
std::optional<ApVersion> find_ap_version(std::string_view name);

// Pools the rows that DetectionEvaluate gives for the batches of a test.
class DetectionTally {
 public:
  static constexpr int kRowWidth = 5;

  struct ClassResult {
    int label = 0;
    int64_t boxes = 0, detections = 0;
    double average_precision = 0;  // 0 without boxes or detections
  };

  void add(std::span<const float> rows);
  // For each class but the background, in order.
  std::vector<ClassResult> results(ApVersion version) const;
  static double mean_of(const std::vector<ClassResult>& results);

 private:
  struct Mark {
    float score = 0;
    bool is_true = false;
  };

  static double average_precision(std::vector<Mark> marks, int64_t boxes, ApVersion version);

  std::map<int, int64_t> boxes_;  // both by class
  std::map<int, std::vector<Mark>> marks_;
};

}  // namespace cortado
