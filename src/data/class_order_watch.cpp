#include "data/class_order_watch.h"

#include <glog/logging.h>

#include <cmath>
#include <unordered_map>
#include <utility>

namespace cortado {
namespace {

// Records count as sorted if the class changes ten times less often than it would in a random order of the same
// records. So a set with one class, or with one that is far more common than the others, draws no warning.
constexpr double kLeastExpectedChanges = 50, kRarity = 10;
constexpr int64_t kMostRecordsWatched = 2'000'000;

class ClassOrderWatch final : public Source {
 public:
  ClassOrderWatch(std::unique_ptr<Source> source, size_t feed, std::string description)
      : source_(std::move(source)), feed_(feed), description_(std::move(description)) {}

  std::vector<TensorSpec> specs() const override { return source_->specs(); }
  std::vector<TensorSpec> largest_specs() const override { return source_->largest_specs(); }
  void recycle(Batch&& used) override { source_->recycle(std::move(used)); }
  int64_t position() const override { return source_->position(); }
  void seek(int64_t position) override { source_->seek(position); }

  Batch next() override {
    Batch batch = source_->next();
    if (!warned_ && records_ < kMostRecordsWatched) watch(batch[feed_].as<float>());
    return batch;
  }

 private:
  void watch(std::span<const float> labels) {
    for (const float label : labels) {
      if (std::isnan(label)) continue;
      changes_ += records_++ > 0 && label != last_ ? 1 : 0;
      last_ = label;
      equal_pairs_ += 2 * counts_[label]++ + 1;
    }
    if (records_ == 0) return;
    const double expected =
        static_cast<double>(records_) - static_cast<double>(equal_pairs_) / static_cast<double>(records_);
    const int64_t run = records_ / (changes_ + 1);
    if (expected < kLeastExpectedChanges || static_cast<double>(changes_) * kRarity > expected ||
        run < std::ssize(labels)) {
      return;
    }
    warned_ = true;
    LOG(WARNING) << "The records of " << description_ << " are sorted by class: about " << run
                 << " in a row have the same label, so the net learns one class at a time. Set shuffle: true in that "
                    "layer.";
  }

  std::unique_ptr<Source> source_;
  size_t feed_;
  std::string description_;
  std::unordered_map<float, int64_t> counts_;
  int64_t records_ = 0, changes_ = 0;
  int64_t equal_pairs_ = 0;  // the sum of the squares of the counts
  float last_ = 0;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Source> watch_class_order(std::unique_ptr<Source> source, size_t feed, std::string description) {
  return std::make_unique<ClassOrderWatch>(std::move(source), feed, std::move(description));
}

}  // namespace cortado
