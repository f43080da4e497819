#include "measure/confusion.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/builder.h"

namespace cortado {
namespace {

constexpr const char* kPredictedOutput = "confusion/predicted";
constexpr const char* kLabelsOutput = "confusion/labels";

// The last layer of that role whose bottoms are class scores and their labels.
std::optional<ClassBlobs> judged_by(const Net& net, LayerTraits::Role role) {
  for (auto layer = net.layers().rbegin(); layer != net.layers().rend(); ++layer) {
    const LayerTraits traits = layer->layer->traits();
    if (traits.role != role || !traits.labels || layer->bottoms.size() < 2) continue;
    return ClassBlobs{.scores = layer->bottoms[0],
                      .labels = layer->bottoms[1],
                      .axis = net.blobs()[layer->bottoms[0]].shape.canonical_axis(traits.class_axis),
                      .ignored = traits.labels->ignored,
                      .is_judged = true};
  }
  return std::nullopt;
}

// By blob: whether `result` is computed from it.
std::vector<bool> find_ancestors(const Net& net, int result) {
  std::vector<bool> is_ancestor(net.blobs().size());
  is_ancestor[result] = true;
  for (auto layer = net.layers().rbegin(); layer != net.layers().rend(); ++layer) {
    if (std::none_of(layer->tops.begin(), layer->tops.end(), [&](int top) { return is_ancestor[top]; })) continue;
    for (const int bottom : layer->bottoms) is_ancestor[bottom] = true;
  }
  return is_ancestor;
}

std::optional<ClassBlobs> with_labels(const Net& net, int scores, int axis) {
  const Shape& shape = net.blobs()[scores].shape;
  if (axis >= shape.rank() || shape[axis] < 2) return std::nullopt;
  const std::vector<bool> is_ancestor = find_ancestors(net, scores);
  std::optional<ClassBlobs> found;
  for (int blob = 0; blob < std::ssize(net.blobs()); ++blob) {
    const Blob& labels = net.blobs()[blob];
    if (is_ancestor[blob] || !net.layers()[labels.producer].bottoms.empty()) continue;
    if (labels.shape.count() != shape.count() / shape[axis] || (found && labels.name != "label")) continue;
    found = ClassBlobs{.scores = scores, .labels = blob, .axis = shape.canonical_axis(axis)};
  }
  return found;
}

// A mean of ratios, which leaves out those whose denominator is 0.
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

std::optional<ClassBlobs> find_class_blobs(const Net& net) {
  if (auto found = judged_by(net, LayerTraits::Role::kScore)) return found;
  if (auto found = judged_by(net, LayerTraits::Role::kLoss)) return found;
  for (auto layer = net.layers().rbegin(); layer != net.layers().rend(); ++layer) {
    if (layer->bottoms.empty() || layer->tops.empty()) continue;
    const LayerTraits traits = layer->layer->traits();
    const auto is_own = [&](const NetOutput& output) { return output.blob == layer->tops[0]; };
    std::optional<ClassBlobs> found;
    if (traits.role == LayerTraits::Role::kLoss) {
      found = with_labels(net, layer->bottoms[0], 1);
    } else if (traits.ranking) {
      found = with_labels(net, layer->bottoms[0], traits.ranking->axis.value_or(1));
    } else if (traits.activation == LayerTraits::Activation::kSoftmax) {
      found = with_labels(net, layer->tops[0], traits.class_axis);
    } else if (std::any_of(net.outputs().begin(), net.outputs().end(), is_own)) {
      found = with_labels(net, layer->tops[0], 1);
    }
    if (found) return found;
  }
  return std::nullopt;
}

Confusion::Confusion(const Net& net, const ClassBlobs& blobs, std::vector<std::string> names)
    : blobs_(blobs),
      classes_(static_cast<int>(net.blobs()[blobs.scores].shape[blobs.axis])),
      names_(std::move(names)),
      counts_(classes_) {
  if (!names_.empty() && std::ssize(names_) < classes_) {
    throw UserError("--labels has {} names, but the net has {} classes", names_.size(), classes_);
  }
}

PassRecipe Confusion::counting(PassRecipe recipe) const {
  return [inner = std::move(recipe), blobs = blobs_](const Net& net, Builder& builder, const FeedSpecs& specs) {
    Trace trace = inner(net, builder, specs);
    const Value x = exact(trace.blobs[blobs.scores]);
    const Value best = where(equal(x, max(x, {blobs.axis})), iota(x, x.shape(), blobs.axis), -1);
    // A NaN gives the number after the last class.
    const Value checked = where(is_finite(x) + less(x, 0), best, static_cast<double>(x.shape()[blobs.axis]));
    builder.output(kPredictedOutput, max(checked, {blobs.axis}));
    builder.output(kLabelsOutput, trace.blobs[blobs.labels]);
    return trace;
  };
}

void Confusion::add(PendingPass& pass) {
  const std::vector<float>&predicted = pass.output(kPredictedOutput), &labels = pass.output(kLabelsOutput);
  if (labels.size() != predicted.size()) {
    throw UserError("a batch has {} labels for {} predictions", labels.size(), predicted.size());
  }
  const auto classes = static_cast<float>(classes_);
  for (size_t i = 0; i < labels.size(); ++i) {
    const float label = std::trunc(labels[i]);
    if (blobs_.ignored && label == static_cast<float>(*blobs_.ignored)) continue;
    if (!(label >= 0 && label < classes)) {
      if (strays_++ == 0) first_stray_ = label;
      continue;
    }
    if (!(predicted[i] >= 0 && predicted[i] < classes))
      throw UserError("the net's scores are NaN or infinite, so it predicts no class");
    std::vector<int64_t>& row = counts_[static_cast<size_t>(label)];
    row.resize(classes_);
    ++row[static_cast<size_t>(predicted[i])];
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

Confusion::Text Confusion::score_classes() const {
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
  std::string summary = fmt::format("Overall accuracy: {}\nMean class accuracy: {:.4f}\nMean IoU: {:.4f}\n",
                                    Ratios().add(all_hits, all), accuracy.mean(), iou.mean());
  if (strays_ > 0) {
    summary += fmt::format("Left out: {} of {} labels, such as {:g}, which are not classes of the net\n", strays_,
                           strays_ + all, first_stray_);
  }
  return {text, summary};
}

}  // namespace cortado
