#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "command.h"
#include "deploy/bn_statistics.h"
#include "formats/label_map.h"
#include "formats/lists.h"
#include "formats/prototxt/prototxt.h"
#include "ir/builder.h"
#include "job/epoch.h"
#include "job/inspection.h"
#include "job/recipes.h"
#include "job/scoring.h"
#include "job/weights.h"
#include "job_flags.h"
#include "layers/sources.h"
#include "measure/confusion.h"
#include "measure/precision_table.h"
#include "net/record_names.h"
#include "proto/caffe.pb.h"
#include "report/memory/memory_advice.h"
#include "solver/health/divergence.h"

namespace cortado {
namespace {

constexpr int kDefaultIterations = 50;

constexpr int64_t kMostPixels = 1000, kMostValues = 100'000;

LayerTraits::Boxes boxes_of(const Net& net, const NetOutput& output) {
  return net.layers()[net.blobs()[output.blob].producer].layer->traits().boxes;
}

// Whether an output has too many values for a line each, as a blob of pixels does.
bool is_logged_as_mean(const Net& net, const NetOutput& output) {
  if (net.blobs()[output.blob].padded_axis >= 0 || boxes_of(net, output) != LayerTraits::Boxes::kNone) return false;
  const Shape& shape = net.blobs()[output.blob].shape;
  const bool has_pixels = shape.rank() > 2 && shape.count(2, shape.rank()) > 1;
  return shape.count() > (has_pixels ? kMostPixels : kMostValues);
}

// As scoring_pass, but only the mean of a large output comes back from the device.
Trace trace_scores(const Net& net, Builder& builder, const FeedSpecs& specs) {
  Trace trace = net.trace(builder, specs), reduced = trace;
  for (const NetOutput& output : net.outputs()) {
    const Value x = trace.blobs[output.blob];
    if (is_logged_as_mean(net, output))
      reduced.blobs[output.blob] = sum(exact(x)) / static_cast<double>(x.shape().count());
  }
  output_results(net, builder, reduced);
  return trace;
}

void log_outputs(const Net& net, const Scores& scores, const std::string& prefix, bool with_loss_weights) {
  for (size_t i = 0; i < scores.outputs.size(); ++i) {
    const NetOutput& output = net.outputs()[i];
    const Blob& blob = net.blobs()[output.blob];
    const bool is_mean = is_logged_as_mean(net, output);
    if (const int64_t count = std::ssize(scores.outputs[i]);
        boxes_of(net, output) != LayerTraits::Boxes::kNone && count > kMostPixels) {
      LOG_IF(INFO, !with_loss_weights) << prefix << output.name << " has " << count / blob.shape[-1] << " rows";
      continue;
    }
    const std::string name =
        is_mean ? fmt::format("mean of {} ({})", output.name, blob.shape.to_string()) : output.name;
    for (const float value : scores.outputs[i]) {
      LOG(INFO) << prefix << describe_value(name, value, with_loss_weights && !is_mean ? blob.loss_weight : 0);
    }
  }
}

// The first batch whose results mean nothing.
struct BadBatch {
  int number = 0;
  std::string output;  // empty for the loss
};

std::optional<BadBatch> check_batch(const Net& net, const Scores& scores, int number) {
  if (!std::isfinite(scores.loss)) return BadBatch{number, ""};
  for (size_t i = 0; i < scores.outputs.size(); ++i) {
    const std::vector<float>& values = scores.outputs[i];
    if (std::any_of(values.begin(), values.end(), [](float value) { return std::isnan(value); }))
      return BadBatch{number, net.outputs()[i].name};
  }
  return std::nullopt;
}

bool counts_classes(const Arguments& arguments) { return arguments.is_on("confusion") || arguments.is_on("per_class"); }

// A net that gives probabilities and labels and no score, as SegNet's inference files do, is scored unasked.
bool lacks_score(const Net& net, const ClassBlobs& blobs) {
  const auto producer_of = [&](int blob) -> const NetLayer& { return net.layers()[net.blobs()[blob].producer]; };
  const bool is_softmax = producer_of(blobs.scores).layer->traits().activation == LayerTraits::Activation::kSoftmax;
  return !blobs.is_judged && is_softmax && producer_of(blobs.labels).feeder >= 0;
}

std::optional<Confusion> confusion_if_wanted(const Arguments& arguments, const Net& net) {
  const std::optional<ClassBlobs> blobs = find_class_blobs(net);
  if (!counts_classes(arguments)) {
    if (arguments.has("labels")) throw UserError("--labels needs --confusion or --per_class");
    if (!blobs || !lacks_score(net, *blobs)) return std::nullopt;
  } else if (!blobs) {
    throw UserError("the TEST net has no class scores with a label for each")
        .hint("add an Accuracy layer, whose bottoms are the scores and the labels");
  }
  if (arguments.has("labels")) return Confusion(net, *blobs, read_label_names(arguments.text("labels")));
  std::vector<std::string> names = class_names_of(net);
  if (names.empty()) names = net.options().class_names;
  if (std::ssize(names) != net.blobs()[blobs->scores].shape[blobs->axis]) names.clear();
  return Confusion(net, *blobs, std::move(names));
}

bool goes_once_through(const Arguments& arguments) {
  return arguments.has("iterations") ? arguments.text("iterations") == "all" : counts_classes(arguments);
}

ScoringOptions choose_passes(const Arguments& arguments, const Net& net, const Target& target) {
  if (!goes_once_through(arguments)) {
    return {.passes = arguments.has("iterations") ? static_cast<int>(arguments.integer("iterations", 1))
                                                  : kDefaultIterations};
  }
  const std::optional<Epoch> epoch = find_epoch(net);
  if (!epoch && !arguments.has("iterations")) return {.passes = kDefaultIterations};
  if (!epoch)
    throw UserError("--iterations=all needs a data layer that reads a set of known size, and the TEST net has none");
  check_last_batch(net, *epoch, target);
  LOG(INFO) << "Going once through " << epoch->records << " records.";
  return {.passes = static_cast<int>(epoch->batches()), .epoch = epoch};
}

// By output.
std::map<size_t, DetectionTally> tallies_for(const Net& net) {
  std::map<size_t, DetectionTally> tallies;
  for (size_t i = 0; i < net.outputs().size(); ++i) {
    if (boxes_of(net, net.outputs()[i]) == LayerTraits::Boxes::kMarks) tallies[i];
  }
  return tallies;
}

void run(const Arguments& arguments) {
  const std::vector<std::string> weights = split_at_commas(arguments.required("weights"));
  if (arguments.has("iterations") && !goes_once_through(arguments)) arguments.integer("iterations", 1);  // fail early
  caffe::NetParameter definition = read_net(arguments.required("model"));
  if (goes_once_through(arguments)) start_at_first_record(definition);
  const JobOptions options = job_options(arguments);
  log_devices(options);

  Job job(options, choose_target(options, definition));
  NetOptions net_options = job.net_options(/*training=*/false);
  net_options.pad_graphs = true;
  // The names number the classes of a folder or a list, and head the rows of a table of classes.
  const auto lists_images = [](const auto& layer) { return source_kind(layer) == SourceKind::kImageList; };
  if (counts_classes(arguments) || std::any_of(definition.layer().begin(), definition.layer().end(), lists_images)) {
    net_options.class_names = read_class_names(weights);
  }
  NetRunner& runner = job.add_net(definition, net_options);
  const Net& net = runner.net();
  std::map<size_t, DetectionTally> tallies = tallies_for(net);
  const std::vector<std::string> class_names = arguments.has("labels") && !tallies.empty()
                                                   ? read_names_or_label_map(arguments.text("labels"))
                                                   : class_names_of(net);
  std::optional<Confusion> confusion =
      tallies.empty() || arguments.is_on("confusion") ? confusion_if_wanted(arguments, net) : std::nullopt;
  const int kind = runner.add_pass("score", confusion ? confusion->counting(trace_scores) : trace_scores);
  std::optional<BadBatch> bad;
  ScoringOptions scoring = choose_passes(arguments, net, job.target());
  scoring.on_pass = [&](int number, PendingPass& pass) {
    const Scores scores = read_scores(net, pass);
    log_outputs(net, scores, fmt::format("Batch {}, ", number), /*with_loss_weights=*/false);
    if (!bad) bad = check_batch(net, scores, number);
    for (auto& [output, tally] : tallies) tally.add(scores.outputs[output]);
    if (confusion && !bad) confusion->add(pass);
  };
  if (net.debug_info()) scoring.inspect = runner.add_pass("inspect", inspecting_pass(/*backward=*/false));
  check_weight_files(weights);
  start_or_advise({definition, /*training=*/false, options}, [&] { job.start(); });
  initialize_weights(job, weights);
  warn_of_batch_statistics(net);

  LOG(INFO) << "Running for " << scoring.passes << " iterations.";
  const NetRunner::Cursor start = runner.cursor();
  const Scores means = score(runner, kind, scoring).value();
  LOG(INFO) << "Loss: " << means.loss;
  log_outputs(net, means, "", /*with_loss_weights=*/true);
  if (bad && bad->output.empty()) throw explain_bad_test_loss(runner, start, bad->number);
  if (bad) {
    throw UserError("the output '{}' of batch {} holds NaN", bad->output, bad->number)
        .hint("'debug_info: true' in the net shows each layer's values");
  }
  for (const auto& [output, tally] : tallies) {
    if (arguments.is_on("per_class")) fmt::print("{}", precision_table(tally, class_names));
    fmt::print("{}: {}\n", net.outputs()[output].name, precision_summary(tally));
  }
  if (!confusion) return;
  if (arguments.is_on("confusion")) fmt::print("{}", confusion->matrix());
  if (arguments.is_on("per_class")) fmt::print("{}", confusion->per_class());
  if (arguments.is_on("per_class") || !arguments.is_on("confusion")) fmt::print("{}", confusion->summary());
}

const RegisterCommand kTest(
    {.name = "test",
     .summary = "Score a model: the means of its TEST net's outputs",
     .usage = "--model=FILE --weights=FILE [--iterations=N|all] [FLAGS]",
     .flags = with_job_flags({{"model", "FILE", "The net's prototxt"},
                              {"weights", "A[,B]", "The trained weights"},
                              {"iterations", "N|all",
                               "How many batches to score (default: 50, or all with the next two flags)"},
                              {"confusion", "", "Print the confusion matrix"},
                              {"per_class", "", "Print each class's accuracy and IoU, or its AP, and their means"},
                              {"labels", "FILE", "The classes' names for those, one on each line"}}),
     .run = run});

}  // namespace
}  // namespace cortado
