#include <glog/logging.h>

#include <algorithm>
#include <functional>
#include <set>

#include "command.h"
#include "deploy/image_batches.h"
#include "deploy/image_files.h"
#include "deploy_flags.h"
#include "formats/label_map.h"
#include "formats/npy.h"
#include "formats/prototxt/prototxt.h"
#include "job_flags.h"
#include "layers/detector_inference.h"
#include "layers/sources.h"
#include "prediction_report.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

std::string input_names(const DeployNet& net) {
  std::string names;
  for (const NetInput& input : net.inputs) {
    names += fmt::format("{}'{}' ({})", names.empty() ? "" : ", ", input.name, input.raw_shape().to_string());
  }
  return names.empty() ? "no input" : names;
}

// A model may take inputs that its outputs do not need. If each has been given a file, theirs are left out.
void drop_unneeded_arrays(const caffe::NetParameter& written, const DeployNet& net, std::vector<std::string>& arrays) {
  std::vector<std::string> names, needed;
  for (const caffe::LayerParameter& layer : written.layer()) {
    if (source_kind(layer) == SourceKind::kInput) names.insert(names.end(), layer.top().begin(), layer.top().end());
  }
  if (arrays.size() != names.size() || arrays.size() == net.inputs.size()) return;
  for (size_t i = 0; i < names.size(); ++i) {
    if (std::ranges::count(net.inputs, names[i], &NetInput::name) > 0) needed.push_back(arrays[i]);
  }
  if (needed.size() == net.inputs.size()) arrays = needed;
}

void check_inputs(const DeployNet& net, size_t images, size_t arrays) {
  if (images > 0 && (net.inputs.size() != 1 || net.inputs[0].shape.rank() != 4)) {
    throw UserError("images go into one input of N x C x H x W, but the net takes {}", input_names(net))
        .hint("give a .npy file for each input");
  }
  if (images == 0 && arrays != net.inputs.size()) {
    throw UserError("the net takes {}, but {} .npy files and no images were given", input_names(net), arrays);
  }
  for (const NetInput& input : net.inputs) {
    const std::string steps = input.describe_steps();
    LOG_IF(INFO, !steps.empty()) << "Preprocessing of '" << input.name << "': " << steps;
    LOG_IF(WARNING, images > 0 && !input.preprocessing)
        << "The net gets pixels from 0 to 255 as they are. If it was trained with a mean or a scale, give the training "
        << "file as --model, or use --mean_file, --mean_value and --scale.";
  }
}

std::vector<std::string> read_labels(const std::string& path, const Answer& main) {
  std::vector<std::string> labels = read_names_or_label_map(path);
  const int64_t names = std::ssize(labels), classes = main.kind == Answer::Kind::kOther ? 0 : main.classes;
  if (names < classes) {
    throw UserError(Location{path}, "it has {} names, but the net has {} classes", names, classes)
        .hint(main.kind == Answer::Kind::kDetections ? "the background counts as a class, and usually comes first"
                                                     : "");
  }
  LOG_IF(WARNING, names > std::max<int64_t>(classes, 2))
      << "--labels has " << names << " names, but the net has " << classes << " classes. The first names class 0.";
  return labels;
}

PredictionReport::Options report_options(const Arguments& arguments, const DeployNet& deploy, bool takes_images,
                                         std::vector<std::string> blobs) {
  using Kind = Answer::Kind;
  const std::unique_ptr<Net> net = deploy.make_net();
  PredictionReport::Options options{.answers = find_answers(deploy, *net),
                                    .blobs = std::move(blobs),
                                    .top_k = static_cast<int>(arguments.integer("top_k", 1)),
                                    .json = arguments.is_on("json"),
                                    .least_score = static_cast<float>(arguments.number("threshold")),
                                    .draws_boxes = arguments.is_on("draw"),
                                    .folder = arguments.required("output")};
  options.main = main_answer(options.answers, *net);
  const auto rows_of = [&](const Answer& answer) { return net->blobs()[net->find_blob(answer.blob)].shape[0]; };
  const auto is_shown = [](const Answer& answer) { return answer.has_sample_rows(); };
  const auto first_shown = std::find_if(options.answers.begin(), options.answers.end(), is_shown);
  const Answer& main = options.answers[options.main];
  if (first_shown != options.answers.end()) {
    // An output without a row for each sample, such as one that starts with time, can only be saved.
    const int64_t rows = takes_images ? deploy.inputs[0].shape[0] : rows_of(is_shown(main) ? main : *first_shown);
    for (Answer& answer : options.answers) {
      if (is_shown(answer) && rows_of(answer) != rows) answer.kind = Kind::kOther;
    }
  }
  if (arguments.has("labels")) options.labels = read_labels(arguments.text("labels"), main);
  options.ranks_values = arguments.has("top_k");
  const bool detects = main.kind == Kind::kDetections;
  if (arguments.has("threshold") && !detects) throw UserError("--threshold is for detections, and the net gives none");
  if (!(options.least_score >= 0 && options.least_score <= 1)) throw UserError("--threshold must be from 0 to 1");

  // What is not shown in full is saved, unless the user has chosen the blobs.
  const auto is_abridged = [](const Answer& answer) {
    return answer.kind == Kind::kOther || answer.kind == Kind::kSequence;
  };
  for (const Answer& answer : options.answers) {
    if (!arguments.has("blob") && (is_abridged(answer) || is_abridged(main))) options.blobs.push_back(answer.blob);
  }
  const bool writes_maps = (detects && takes_images && options.draws_boxes) ||
                           std::any_of(options.answers.begin(), options.answers.end(), std::mem_fn(&Answer::is_map));
  LOG_IF(WARNING, arguments.has("output") && !writes_maps && options.blobs.empty())
      << "Nothing is written to --output, since the results are printed. Redirect --json to a file, or name a --blob.";
  return options;
}

// The next batch is decoded while the device works on the last.
void predict_images(Predictor& predictor, std::vector<std::string> paths, PredictionReport& report) {
  ImageBatcher batcher(predictor, std::move(paths));
  const auto picture = [&](const std::string& path, bool whole) { return batcher.picture(path, whole); };
  for (ImageBatch batch = batcher.next(); !batch.paths.empty();) {
    const int64_t rows = batch.tensor.spec.shape[0];
    Batch inputs;
    inputs.push_back(std::move(batch.tensor));
    PendingPass pass = predictor.start(std::move(inputs));
    ImageBatch next;
    std::exception_ptr failure;
    try {
      if (!batcher.done()) next = batcher.next();
    } catch (const UserError&) {
      failure = std::current_exception();
    }
    report.add(batch.paths, batch.framings, rows, predictor.finish(pass), picture);
    if (failure) std::rethrow_exception(failure);
    batch = std::move(next);
  }
}

void predict_arrays(Predictor& predictor, const std::vector<std::string>& paths, PredictionReport::Options options,
                    bool blobs_are_chosen) {
  Batch inputs;
  for (const std::string& path : paths) {
    try {
      inputs.push_back(preprocess_array(predictor.deploy_net().inputs[inputs.size()], read_npy(path)));
    } catch (const UserError& error) {
      throw error.at({path});
    }
  }
  const Shape first = inputs.empty() ? Shape{} : inputs[0].spec.shape;
  PendingPass pass = predictor.start(std::move(inputs));
  const PredictionReport::Blobs blobs = predictor.finish(pass);
  std::vector<std::string> names;
  for (const Answer& answer : options.answers) {
    if (answer.kind == Answer::Kind::kOther || !names.empty()) continue;
    const Shape& rows = answer.has_sample_rows() || first.rank() == 0 ? blobs.at(answer.blob).shape : first;
    for (int64_t row = 0; row < rows[0]; ++row) {
      names.push_back(fmt::format("{}[{}]", paths.empty() ? answer.blob : paths[0], row));
    }
  }
  // A Filter may have left some outputs with other rows than the set-up promised. They can only be saved.
  for (Answer& answer : options.answers) {
    if (!answer.has_sample_rows() || blobs.at(answer.blob).shape[0] == std::ssize(names)) continue;
    answer.kind = Answer::Kind::kOther;
    if (!blobs_are_chosen && std::ranges::count(options.blobs, answer.blob) == 0) options.blobs.push_back(answer.blob);
  }
  PredictionReport report(std::move(options));
  const ImageFraming framing{.image = first.rank() == 4 ? extent_of(first) : Extent{1, 1}};
  report.add(names, std::vector(names.size(), framing), std::ssize(names), blobs, nullptr);
  report.finish();
}

void run(const Arguments& arguments) {
  const std::vector<std::string> weights = split_at_commas(arguments.required("weights"));
  std::vector<std::string> arrays, others;
  for (const std::string& input : arguments.positional()) (input.ends_with(".npy") ? arrays : others).push_back(input);
  if (!arrays.empty() && !others.empty()) throw UserError("give either images or .npy files, not both");
  std::vector<std::string> images = find_image_files(others, arguments.text("root"));

  const JobOptions job = job_options(arguments);
  DeployOptions options = deploy_options(arguments, job);
  const std::vector<std::string> listed = arguments.list("blob");
  const std::set<std::string> once(listed.begin(), listed.end());
  options.blobs.assign(once.begin(), once.end());
  if (!images.empty()) {
    options.most_samples = std::ssize(images);
    options.sample_image = [&] {
      const Image image = read_image(images[0], Colors::kAsStored);
      return Shape{image.channels == 1 ? 1 : 3, image.height, image.width};
    };
  }
  const caffe::NetParameter written = read_net(arguments.required("model"));
  const DeployNet deploy = derive_deploy_net(written, options);
  drop_unneeded_arrays(written, deploy, arrays);
  check_inputs(deploy, images.size(), arrays.size());

  PredictionReport::Options reported = report_options(arguments, deploy, !images.empty(), options.blobs);
  reported.inputs = arrays;
  std::vector<std::string> wanted = reported.blobs;
  for (const Answer& answer : reported.answers) wanted.insert(wanted.end(), {answer.blob, answer.scores});
  Model model = load_model(deploy, weights);
  // The names are those of the training data's labels, which another number of outputs cannot stand for.
  if (reported.labels.empty() && std::ssize(model.weights.class_names) == reported.answers[reported.main].classes) {
    reported.labels = model.weights.class_names;
  }
  if (reported.labels.empty() && reported.answers[reported.main].kind == Answer::Kind::kDetections) {
    reported.labels = class_names_in_label_maps(written);
  }
  Predictor predictor(std::move(model), wanted, job);
  if (images.empty()) return predict_arrays(predictor, arrays, reported, arguments.has("blob"));
  PredictionReport report(reported);
  predict_images(predictor, std::move(images), report);
  report.finish();
}

const RegisterCommand kPredict(
    {.name = "predict",
     .summary = "Run a trained model on images",
     .usage = "--model=FILE --weights=FILE [FLAGS] INPUT...",
     .details =
         "An INPUT is an image, a folder or a list of images; or give one .npy file for each input of the net.\n"
         "From a training file, the images get the preprocessing of its TEST net. A classifier's top classes and a\n"
         "regression's values are printed. For segmentation, label maps and overlays are written. A detector's\n"
         "boxes are printed in pixels, and drawn on the images.",
     .flags = with_job_flags(
         with_deploy_flags({{"model", "FILE", "A training file or a deploy file"},
                            {"weights", "A[,B]", "The trained weights"},
                            {"labels", "FILE", "The classes' names, one on each line, in place of the model's own"},
                            {"top_k", "N", "How many classes to show", "5"},
                            {"threshold", "X", "The least score of a detection that is shown", "0.5"},
                            {"draw", "", "--draw=false writes no images with boxes", "true"},
                            {"json", "", "Print a line of JSON for each image"},
                            {"blob", "A[,B]", "Blobs to save as NAME.npy, with a row for each image"},
                            {"output", "FOLDER", "Where files go", "predictions"},
                            {"root", "FOLDER", "Where the images of a list are"}})),
     .most_positional = Command::kAnyNumber,
     .run = run});

}  // namespace
}  // namespace cortado
