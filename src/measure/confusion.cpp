#include "measure/confusion.h"

#include <algorithm>
#include <numeric>

#include "ir/builder.h"
#include "layers/labels.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

constexpr const char* kPredictedOutput = "confusion/predicted";
constexpr const char* kLabelsOutput = "confusion/labels";

const NetLayer& find_judge(const Net& net) {
  for (const char* type : {"Accuracy", "SoftmaxWithLoss"}) {
    const auto found = std::find_if(net.layers().rbegin(), net.layers().rend(),
                                    [&](const NetLayer& layer) { return layer.type == type; });
    if (found != net.layers().rend()) return *found;
  }
  throw UserError("scores by class need an Accuracy or a SoftmaxWithLoss layer in the TEST net");
}

// A mean of ratios, less those of nothing.
struct Ratios {
  double sum = 0;
  int count = 0;

  std::string add(int64_t part, int64_t whole) {
    if (whole == 0) return "-";
    const double ratio = static_cast<double>(part) / static_cast<double>(whole);
    sum += ratio;
    ++count;
    return fmt::format("{:.4f}", ratio);
  }
  double mean() const { return sum / std::max(count, 1); }
};

}  // namespace

Confusion::Confusion(const Net& net, std::vector<std::string> names) : names_(std::move(names)) {
  const NetLayer& judge = find_judge(net);
  const caffe::LayerParameter& p = *judge.definition;
  const bool is_accuracy = judge.type == "Accuracy";
  scores_ = judge.bottoms[0];
  labels_ = judge.bottoms[1];
  const Shape& shape = net.blobs()[scores_].shape;
  axis_ = shape.canonical_axis(is_accuracy ? p.accuracy_param().axis() : p.softmax_param().axis());
  ignored_ = is_accuracy ? ignored_label(p.accuracy_param()) : ignored_label(p.loss_param());
  classes_ = static_cast<int>(shape[axis_]);
  counts_.resize(classes_);
  if (!names_.empty() && std::ssize(names_) < classes_) {
    throw UserError("--labels has {} names, but the net has {} classes", names_.size(), classes_);
  }
}

PassRecipe Confusion::counting(PassRecipe recipe) const {
  return [inner = std::move(recipe), scores = scores_, labels = labels_, axis = axis_](const Net& net, Builder& builder,
                                                                                       const FeedSpecs& specs) {
    Trace trace = inner(net, builder, specs);
    const Value x = exact(trace.blobs[scores]);
    builder.output(kPredictedOutput, max(where(equal(x, max(x, {axis})), iota(x, x.shape(), axis), -1), {axis}));
    builder.output(kLabelsOutput, trace.blobs[labels]);
    return trace;
  };
}

void Confusion::add(PendingPass& pass) {
  const std::vector<float>&predicted = pass.output(kPredictedOutput), &labels = pass.output(kLabelsOutput);
  for (size_t i = 0; i < labels.size(); ++i) {
    // The layer itself has refused any other label that is no class.
    const int label = static_cast<int>(labels[i]);
    if (label == ignored_ || label < 0 || label >= classes_) continue;
    if (predicted[i] < 0) throw UserError("the net's scores are NaN, so it predicts no class");
    counts_[label].resize(classes_);
    ++counts_[label][static_cast<size_t>(predicted[i])];
  }
}

std::string Confusion::name_of(int label) const {
  return names_.empty() ? std::to_string(label) : fmt::format("{} {}", label, names_[label]);
}

size_t Confusion::name_width() const {
  size_t width = std::string_view("class").size();
  for (int label = 0; label < classes_; ++label) width = std::max(width, name_of(label).size());
  return width;
}

std::string Confusion::matrix() const {
  int64_t largest = classes_;
  for (const std::vector<int64_t>& row : counts_) {
    for (const int64_t count : row) largest = std::max(largest, count);
  }
  const size_t first = name_width(), width = std::to_string(largest).size() + 2;
  std::string text = fmt::format("Confusion matrix (rows are labels, columns are predictions)\n{:{}}", "", first);
  for (int predicted = 0; predicted < classes_; ++predicted) text += fmt::format("{:>{}}", predicted, width);
  for (int label = 0; label < classes_; ++label) {
    text += fmt::format("\n{:<{}}", name_of(label), first);
    for (int predicted = 0; predicted < classes_; ++predicted) {
      text += fmt::format("{:>{}}", counts_[label].empty() ? 0 : counts_[label][predicted], width);
    }
  }
  return text + "\n";
}

std::string Confusion::per_class() const {
  std::vector<int64_t> predicted(classes_);
  for (const std::vector<int64_t>& row : counts_) {
    for (size_t i = 0; i < row.size(); ++i) predicted[i] += row[i];
  }
  const size_t first = name_width();
  std::string text = fmt::format("{:<{}}  {:>12}  {:>8}  {:>6}\n", "class", first, "labels", "accuracy", "IoU");
  Ratios accuracy, iou;
  int64_t all_hits = 0, all = 0;
  for (int label = 0; label < classes_; ++label) {
    const std::vector<int64_t>& row = counts_[label];
    const int64_t labelled = std::accumulate(row.begin(), row.end(), int64_t{0}), hits = row.empty() ? 0 : row[label];
    text += fmt::format("{:<{}}  {:>12}  {:>8}  {:>6}\n", name_of(label), first, labelled, accuracy.add(hits, labelled),
                        iou.add(hits, labelled + predicted[label] - hits));
    all_hits += hits;
    all += labelled;
  }
  return text + fmt::format("Overall accuracy: {}\nMean class accuracy: {:.4f}\nMean IoU: {:.4f}\n",
                            Ratios().add(all_hits, all), accuracy.mean(), iou.mean());
}

}  // namespace cortado
