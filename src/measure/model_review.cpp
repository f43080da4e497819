#include "measure/model_review.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "data/thumbnail.h"
#include "ir/builder.h"
#include "job/epoch.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "measure/confusion.h"
#include "net/record_names.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

constexpr size_t kMostMistakes = 24;

// Nothing if the prediction is right, or the label is no class. Ties go as in Accuracy.
std::optional<Mistake> judge_sample(std::span<const float> scores, float label, bool are_probabilities) {
  if (!(label >= 0 && label < static_cast<float>(scores.size()))) return std::nullopt;
  Mistake mistake{.label = static_cast<int>(label),
                  .predicted = static_cast<int>(scores.rend() - std::max_element(scores.rbegin(), scores.rend())) - 1};
  if (mistake.predicted == mistake.label) return std::nullopt;
  const double largest = scores[mistake.predicted];
  double total = 0;
  for (const float score : scores) total += std::exp(score - largest);
  const auto probability = [&](int index) {
    return are_probabilities ? scores[index] : std::exp(scores[index] - largest) / total;
  };
  mistake.label_probability = probability(mistake.label);
  mistake.predicted_probability = probability(mistake.predicted);
  return mistake;
}

// The whole file if there is one, and else the sample as the net was given it.
std::string picture_of(const Net& net, const Mistake& mistake, const Feed& feed, int64_t row) {
  if (!mistake.file.empty()) return encode_jpeg(thumbnail_of(read_image(mistake.file, Colors::kBgr)));
  for (const Feeder& feeder : net.feeders()) {
    if (feeder.kind != Feeder::Kind::kSource || feeder.names.empty()) continue;
    const auto order = net.layers()[feeder.layer].definition->transform_param().channel_order();
    const std::optional<Image> sample =
        sample_as_image(feed.inputs.at(feeder.names[0]), row, order == caffe::TransformationParameter::RGB);
    if (sample) return encode_jpeg(thumbnail_of(*sample));
  }
  return {};
}

class MistakeFinder {
 public:
  MistakeFinder(const Net& net, const ClassBlobs& blobs, std::vector<Mistake>& worst)
      : net_(net), blobs_(blobs), worst_(worst) {
    const NetLayer& producer = net.layers()[net.blobs()[blobs.scores].producer];
    const LayerTraits::Activation activation = producer.layer->traits().activation;
    are_probabilities_ =
        activation == LayerTraits::Activation::kSoftmax || activation == LayerTraits::Activation::kSigmoid;
  }

  void add(PendingPass& pass, const Feed& feed, int64_t first_record) {
    const std::span<const float> scores = pass.output(blob_output(blobs_.scores));
    const std::vector<float>& labels = pass.output(blob_output(blobs_.labels));
    const size_t classes = scores.size() / labels.size();
    for (size_t row = 0; row < labels.size(); ++row) {
      std::optional<Mistake> found =
          judge_sample(scores.subspan(row * classes, classes), labels[row], are_probabilities_);
      if (!found || found->label == blobs_.ignored) continue;
      const auto place = std::ranges::upper_bound(worst_, found->label_probability, {}, &Mistake::label_probability);
      if (place == worst_.end() && worst_.size() == kMostMistakes) continue;
      found->record = first_record + static_cast<int64_t>(row);
      found->file = image_file_at(net_, found->record);
      found->jpeg = picture_of(net_, *found, feed, static_cast<int64_t>(row));
      worst_.insert(place, std::move(*found));
      if (worst_.size() > kMostMistakes) worst_.pop_back();
    }
  }

 private:
  const Net& net_;
  ClassBlobs blobs_;
  std::vector<Mistake>& worst_;
  bool are_probabilities_ = false;
};

}  // namespace

ModelReview review_model(caffe::NetParameter definition, const std::vector<std::string>& weight_files,
                         const JobOptions& options, std::vector<std::string> class_names) {
  start_at_first_record(definition);
  Job job(options, choose_target(options, definition));
  NetOptions net_options = job.net_options(/*training=*/false);
  net_options.class_names = read_class_names(weight_files);  // the test set may lack some classes
  NetRunner& runner = job.add_net(definition, net_options);
  const Net& net = runner.net();
  const std::optional<ClassBlobs> blobs = find_class_blobs(net);
  if (!blobs) {
    throw UserError("the TEST net has no class scores with a label for each")
        .hint("add an Accuracy layer, whose bottoms are the scores and the labels");
  }
  const std::optional<Epoch> epoch = find_epoch(net);
  if (!epoch) throw UserError("the TEST net has no data layer that reads a set of known size");
  check_last_batch(net, *epoch, job.target(), /*count=*/nullptr);

  const Shape& shape = net.blobs()[blobs->scores].shape;
  if (class_names.empty()) {
    class_names = class_names_of(net);
    if (class_names.empty()) class_names = net_options.class_names;
    if (std::ssize(class_names) < shape[blobs->axis]) class_names.clear();
  }
  Confusion confusion(net, *blobs, class_names);
  const bool judges_samples = blobs->axis > 0 && shape.count() == epoch->batch_size * shape[blobs->axis];
  const std::vector<int> wanted = judges_samples ? std::vector{blobs->scores, blobs->labels} : std::vector<int>();
  // A sink would write over the file of the run's own tests, so its calls are not passed on.
  const int kind = runner.add_pass("review", [counting = confusion.counting(forward_pass(wanted))](
                                                 const Net& traced, Builder& builder, const FeedSpecs& specs) {
    Trace trace = counting(traced, builder, specs);
    trace.sinks.clear();
    return trace;
  });
  job.start();
  initialize_weights(job, weight_files);

  ModelReview review{fmt::format("{}", fmt::join(weight_files, ", ")), epoch->records, std::move(class_names)};
  MistakeFinder finder(net, *blobs, review.worst);
  for (int64_t batch = 0; batch < epoch->batches(); ++batch) {
    Feed feed = runner.next_feed();
    if (epoch->ends_short() && batch == epoch->batches() - 1) feed = cut_last_batch(net, *epoch, std::move(feed));
    PendingPass pass = runner.start(kind, feed);
    pass.finish();
    confusion.add(pass);
    if (judges_samples) finder.add(pass, feed, batch * epoch->batch_size);
    runner.recycle(std::move(feed));
  }
  review.counts = confusion.counts();
  return review;
}

}  // namespace cortado
